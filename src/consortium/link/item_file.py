"""A task's items on disk, in order: the agent's spool and the server's spill.

A record is a header (seq, length, CRC-32) and the item as on the wire. A crash may tear the last
records; opening the file cuts them off.
"""

import os
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

import msgspec

from consortium.protocol.limits import MAX_FRAME
from consortium.protocol.messages import Item
from consortium.support.files import sync_folder

_HEADER = struct.Struct("<QII")
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Item).decode


class ItemFile:
    """Holds no descriptor between calls, so that thousands of waiting results cost none."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.first = self.last = self.size = 0

    def recover(self) -> Item | None:
        """Take up what an earlier process wrote, and return its last item."""
        if not self.path.exists():
            return None
        last = None
        with self.path.open("r+b") as file:
            for seq, record in _records(file, after=0):
                self.first, self.last, self.size, last = self.first or seq, seq, file.tell(), record
            file.truncate(self.size)
        return None if last is None else _decode(last)

    def append(self, items: Iterable[Item], *, sync: bool = False) -> None:
        """Add all of `items`, or raise OSError and add none."""
        first, last = self.first, self.last
        with open(self.path, "wb", opener=_open_private) as file:
            file.truncate(self.size)
            file.seek(self.size)
            for item in items:
                record = _encode(item)
                file.write(_HEADER.pack(item.seq, len(record), zlib.crc32(record)))
                file.write(record)
                first, last = first or item.seq, item.seq
            file.flush()
            if sync:
                os.fsync(file.fileno())
                if not self.size:
                    sync_folder(self.path.parent)
            self.first, self.last, self.size = first, last, file.tell()

    def read(self, after: int) -> Iterator[Item]:
        """The items past `after`, those appended meanwhile included."""
        with self.path.open("rb") as file:
            for _, record in _records(file, after):
                yield _decode(record)

    def delete(self) -> None:
        self.path.unlink(missing_ok=True)
        self.first = self.last = self.size = 0


def _records(file: BinaryIO, after: int) -> Iterator[tuple[int, bytes]]:
    while len(header := file.read(_HEADER.size)) == _HEADER.size:
        seq, length, checksum = _HEADER.unpack(header)
        if not seq or length > MAX_FRAME:
            return
        if seq <= after:
            file.seek(length, os.SEEK_CUR)
            continue
        record = file.read(length)
        if zlib.crc32(record) != checksum:
            return
        yield seq, record


def _open_private(path: str, flags: int) -> int:
    return os.open(path, flags & ~os.O_TRUNC, 0o600)
