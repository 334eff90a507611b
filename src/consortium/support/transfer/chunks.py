"""The messages that carry a file's bytes, compressed one by one where that pays.

The choice depends on the bytes alone, so a replay after a restart sends the same messages.
"""

import asyncio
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
    if not _SMALLEST <= len(chunk) <= CHUNK:
        return False
    start = max(len(chunk) - _SAMPLE, 0) // 2
    sample = memoryview(chunk)[start : start + _SAMPLE]
    return len(_compress(sample)) < len(sample) * _WORTHWHILE


def packed(chunk: bytes) -> bytes | None:
    """None if it is better sent as it is."""
    if is_compressible(chunk) and len(smaller := _compress(chunk)) < len(chunk):
        return smaller
    return None


async def packed_aside(chunk: bytes) -> bytes | None:
    """`packed`, on a thread if there is work for one."""
    return await asyncio.to_thread(packed, chunk) if is_compressible(chunk) else None


def chunk_message(chunk: bytes, *, compress: bool) -> Message:
    if compress and (payload := packed(chunk)):
        return {"type": "chunk", "encoding": "zstd"}, payload
    return {"type": "chunk"}, chunk


def chunk_of(data: dict[str, Any], payload: bytes) -> bytes:
    """The bytes that a `chunk` message stands for."""
    return unpacked(payload) if "encoding" in data else payload


def unpacked(payload: bytes) -> bytes:
    """Never more than CHUNK."""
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
