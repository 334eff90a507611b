"""The tar format (POSIX ustar and pax), as a stream of files, folders and links.

The standard library's `tarfile` spends longer on a small file than a whole copy may take, and
keeps every member in memory.
"""

import re
import stat
import struct
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from consortium.errors import ConsortiumError
from consortium.support.display import printable
from consortium.support.transfer.names import from_bytes, to_bytes

BLOCK = 512
END = bytes(2 * BLOCK)
MAX_EXTENSION = 64 * 1024
SECOND = 10**9

# Name, mode, owner, size, time, checksum, type, link, magic, (names and device), prefix.
_HEADER = struct.Struct("100s8s16s12s12s8sc100s8s80x155s12x")
_USTAR = b"ustar\x0000"
_NO_OWNER = b"0000000\0" * 2
_NO_CHECKSUM = b" " * 8
_NO_CHECKSUM_SUM = sum(_NO_CHECKSUM)
_EMPTY_BLOCK = bytes(BLOCK)
_LARGEST = 8**11 - 1
_TYPES = {stat.S_IFREG: b"0", stat.S_IFLNK: b"2", stat.S_IFDIR: b"5"}
_KINDS = {flag: kind for kind, flag in _TYPES.items()} | {b"\0": stat.S_IFREG}
_GNU_EXTENSIONS = {b"L": b"path", b"K": b"linkpath"}
_RECORD = re.compile(rb"(\d{1,6}) ([^=]+)=")


class Member(NamedTuple):
    path: str
    """With `/` between its names."""
    kind: int
    """`stat.S_IFREG`, `S_IFDIR` or `S_IFLNK`."""
    mode: int
    mtime_ns: int
    size: int = 0
    target: str = ""


def padding(size: int) -> bytes:
    return bytes(-size % BLOCK)


def header(member: Member) -> bytes:
    path, target = to_bytes(member.path), to_bytes(member.target)
    size, mtime = member.size, member.mtime_ns // SECOND
    records = b""
    if len(path) > 100:
        records += _record(b"path", path)
    if len(target) > 100:
        records += _record(b"linkpath", target)
    if size > _LARGEST:
        records, size = records + _record(b"size", b"%d" % size), 0
    if not 0 <= mtime <= _LARGEST:
        records, mtime = records + _record(b"mtime", b"%d" % mtime), 0
    block = _block(path, member.mode, size, mtime, _TYPES[member.kind], target)
    if records:
        return (
            _block(b"pax", 0, len(records), 0, b"x", b"") + records + padding(len(records)) + block
        )
    return block


def _block(path: bytes, mode: int, size: int, mtime: int, flag: bytes, target: bytes) -> bytes:
    numbers = b"%07o" % mode, _NO_OWNER, b"%011o" % size, b"%011o" % mtime
    block = _HEADER.pack(path, *numbers, _NO_CHECKSUM, flag, target, _USTAR, b"")
    return b"%s%06o\0%s" % (block[:148], _sum(block), block[155:])


def _sum(block: bytes) -> int:
    """Of its bytes, ten times as fast as `sum`. Adler-32 adds up 256 of them without wrapping."""
    return (zlib.adler32(block[:256], 0) & 0xFFFF) + (zlib.adler32(block[256:], 0) & 0xFFFF)


def _record(key: bytes, value: bytes) -> bytes:
    rest = b" %s=%s\n" % (key, value)
    # The length counts its own digits.
    return b"%d%s" % (len(rest) + len(str(len(rest) + len(str(len(rest))))), rest)


class Reader:
    """Nothing that it returns is checked for safety: that is for whoever lands it."""

    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = chunks
        self._rest = memoryview(b"")

    def members(self) -> Iterator[tuple[Member, Iterator[memoryview]]]:
        """Each member and its content, which must be read before the next. Drains `chunks`."""
        while member := self._next_member():
            yield member, self._take(member.size)
            if rest := -member.size % BLOCK:
                self._read(rest)
        for _ in self._chunks:
            pass

    def _next_member(self) -> Member | None:
        extended: dict[bytes, bytes] = {}
        try:
            while (block := self._read(BLOCK)) != _EMPTY_BLOCK:
                path, mode, _, size, mtime, check, flag, link, magic, prefix = _HEADER.unpack(block)
                if _number(check) != _sum(block) - sum(check) + _NO_CHECKSUM_SUM:
                    raise ValueError
                if flag in b"xgLK":
                    extended |= self._extension(flag, _number(size))
                    continue
                if magic == _USTAR and prefix[0]:
                    path = _text(prefix) + b"/" + path
                name = from_bytes(extended.get(b"path") or _text(path))
                if flag not in _KINDS or b"GNU.sparse" in extended:
                    raise ConsortiumError(
                        f"{printable(name)} in the archive is not a plain file, a folder or a "
                        "symbolic link."
                    )
                length = int(extended[b"size"]) if b"size" in extended else _number(size)
                seconds = float(extended[b"mtime"]) if b"mtime" in extended else _number(mtime)
                if length < 0 or (length and _KINDS[flag] != stat.S_IFREG) or abs(seconds) > 2**40:
                    raise ValueError
                target = from_bytes(extended.get(b"linkpath") or _text(link))
                time = int(seconds) * SECOND
                return Member(name, _KINDS[flag], _number(mode), time, length, target)
        except ValueError:
            raise ConsortiumError(
                "The archive is damaged, or is not an uncompressed tar."
            ) from None
        return None

    def _extension(self, flag: bytes, size: int) -> dict[bytes, bytes]:
        if not 0 <= size <= MAX_EXTENSION:
            raise ValueError
        body = self._read(size + -size % BLOCK)[:size]
        if flag in _GNU_EXTENSIONS:
            return {_GNU_EXTENSIONS[flag]: _text(body)}
        values, at = {}, 0
        while flag == b"x" and at < size:
            record = _RECORD.match(body, at)
            if not record or (at := at + int(record[1])) <= record.end():
                raise ValueError
            if record[2].startswith(b"GNU.sparse"):
                values[b"GNU.sparse"] = b""
            elif record[2] in (b"path", b"linkpath", b"size", b"mtime"):
                values[record[2]] = body[record.end() : at - 1]
        return values

    def _read(self, size: int) -> bytes:
        if size > len(rest := self._rest):
            return b"".join(self._take(size))
        self._rest = rest[size:]
        return bytes(rest[:size])

    def _take(self, size: int) -> Iterator[memoryview]:
        while size:
            if not self._rest:
                if (chunk := next(self._chunks, None)) is None:
                    raise ConsortiumError("The archive is cut short, or is not a tar.")
                self._rest = memoryview(chunk)
            piece, self._rest = self._rest[:size], self._rest[size:]
            size -= len(piece)
            yield piece


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    if field[0] == 0x80:  # GNU's form for what octal cannot hold.
        return int.from_bytes(field[1:])
    return int(field.strip(b"\0 ") or b"0", 8)
