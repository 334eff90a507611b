"""The messages that carry a file's bytes, compressed one by one where that pays.

The choice depends on the bytes alone, so a replay after a restart sends the same messages.
"""

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from consortium.errors import ProtocolError

CHUNK = 1024 * 1024
_SAMPLE = 16 * 1024
_SMALLEST = 1024
_WORTHWHILE = 0.75
_LEVEL = 1
MAX_WARNINGS = 100

Message = tuple[dict[str, Any], bytes]
T = TypeVar("T")
_Text = Annotated[str, Meta(max_length=65536)]


class Header(Struct):
    """A download's first message."""

    path: _Text
    name: Annotated[str, Meta(max_length=1024)]
    size: Annotated[int, Meta(ge=0)]
    """A hint; 0 if unknown."""
    archive: bool = False
    mode: int = 0o600
    mtime_ns: int = 0


class Ending(Struct):
    """A transfer's last message."""

    type: Literal["end_of_transfer"]
    digest: str
    warnings: Annotated[list[_Text], Meta(max_length=MAX_WARNINGS + 2)] = []
    """The two more count the rest, and the matches that a pattern left out."""
    changed: bool = False
    files: int = 1


def parse(data: dict[str, Any], kind: type[T]) -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        raise ProtocolError(f"A message of the transfer is malformed: {error}.") from None


def is_compressible(chunk: bytes) -> bool:
    """Judged by a sample from its middle."""
    if len(chunk) < _SMALLEST:
        return False
    start = max(len(chunk) - _SAMPLE, 0) // 2
    sample = memoryview(chunk)[start : start + _SAMPLE]
    return len(_compress(sample)) < len(sample) * _WORTHWHILE


def chunk_message(chunk: bytes, *, compress: bool) -> Message:
    if compress and is_compressible(chunk) and len(packed := _compress(chunk)) < len(chunk):
        return {"type": "chunk", "encoding": "zstd"}, packed
    return {"type": "chunk"}, chunk


def chunk_of(data: dict[str, Any], payload: bytes) -> bytes:
    """The bytes that a `chunk` message stands for: never more than CHUNK from a compressed one."""
    if "encoding" not in data:
        return payload
    import zstandard

    try:
        if 0 <= zstandard.frame_content_size(payload) <= CHUNK:
            return zstandard.decompress(payload)
    except zstandard.ZstdError as error:
        raise ProtocolError(f"A compressed chunk is damaged: {error}.") from None
    raise ProtocolError("A compressed chunk is larger than 1 MiB, or does not state its size.")


def _compress(data: bytes | memoryview) -> bytes:
    import zstandard

    return zstandard.compress(data, _LEVEL)
