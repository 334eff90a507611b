"""The chunks just written to artifacts that are being followed, so a reader need not copy them."""

from collections import OrderedDict
from collections.abc import Hashable

from consortium.protocol.limits import KIB, MIB

CAPACITY = 12 * MIB
_SMALLEST = 64 * KIB


class FreshChunks:
    """By the growing artifact itself, since an id can be used again after a deletion."""

    def __init__(self) -> None:
        self._chunks: OrderedDict[tuple[Hashable, int], bytes] = OrderedDict()
        self._size = 0

    def add(self, artifact: Hashable, offset: int, chunk: bytes) -> None:
        if len(chunk) >= _SMALLEST:
            self._chunks[artifact, offset] = chunk
            self._size += len(chunk)
            while self._size > CAPACITY:
                self._size -= len(self._chunks.popitem(last=False)[1])

    def size_at(self, artifact: Hashable, offset: int) -> int:
        return len(self._chunks.get((artifact, offset), b""))

    def take(self, artifact: Hashable, offset: int) -> bytes:
        chunk = self._chunks.pop((artifact, offset))
        self._size -= len(chunk)
        return chunk
