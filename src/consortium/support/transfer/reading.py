"""Reading a file that may lie about its size, or change meanwhile."""

import os
import stat
from collections.abc import Generator
from contextlib import AbstractContextManager
from typing import Self

from blake3 import blake3

from consortium.errors import ConsortiumError
from consortium.support.display import printable
from consortium.support.files import explained
from consortium.support.system.open_folder import open_for_reading
from consortium.support.transfer.chunks import CHUNK
from consortium.support.transfer.guard import Guard

MAX_MISSTATED = 16 * CHUNK
"""How far a file that states a wrong size is read in order to learn the true one."""

_KINDS = {
    stat.S_IFREG: "file",
    stat.S_IFDIR: "folder",
    stat.S_IFLNK: "link",
    stat.S_IFIFO: "FIFO",
    stat.S_IFSOCK: "socket",
    stat.S_IFCHR: "device",
    stat.S_IFBLK: "device",
}


def reading(path: str) -> AbstractContextManager[None]:
    return explained(f"read {printable(path)}")


def describe_kind(status: os.stat_result) -> str:
    return _KINDS.get(stat.S_IFMT(status.st_mode), "special file")


class Source:
    """An opened file or folder that `guard` allows."""

    def __init__(self, path: str, fd: int, guard: Guard) -> None:
        self.path, self.fd = path, fd
        self.changed = False
        try:
            guard.check_open(fd)
            self.status = os.fstat(fd)
            _refuse_special(path, self.status)
        except BaseException:
            os.close(fd)
            raise
        self.is_folder = stat.S_ISDIR(self.status.st_mode)

    @property
    def mode(self) -> int:
        return self.status.st_mode & 0o777

    @property
    def mtime_ns(self) -> int:
        """Within the 64 bits that a message can carry."""
        return max(-(2**63), min(self.status.st_mtime_ns, 2**63 - 1))

    @classmethod
    def open(cls, path: str, guard: Guard) -> Self:
        """Follows links."""
        with reading(path):
            guard.check_path(path)
            # Looked at first, since merely opening a device can act on it.
            _refuse_special(path, os.stat(path))  # noqa: PTH116
            return cls(path, open_for_reading(path), guard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def chunks(self, digest: blake3) -> Generator[bytes, None, None]:
        """The bytes of one version of the file, added to `digest`. Raises rather than mix two.

        A file that grows is read up to the size that it had when it was opened.
        """
        size, done, read_since_change = self.status.st_size, 0, False
        with reading(self.path):
            while True:
                chunk = os.read(self.fd, min(CHUNK, size - done) if done < size else CHUNK)
                self.changed = self.changed or _version(os.fstat(self.fd)) != _version(self.status)
                if not chunk or (self.changed and done >= size):
                    break
                read_since_change = self.changed
                done += len(chunk)
                digest.update(chunk)
                yield chunk
            if read_since_change and self._digest_of_first(done) != digest.digest():
                raise ConsortiumError(
                    f"{printable(self.path)} was rewritten while it was read. "
                    "Try again when it is at rest."
                )

    @property
    def warnings(self) -> list[str]:
        return [f"{printable(self.path)} changed while it was read."] if self.changed else []

    def _digest_of_first(self, length: int) -> bytes:
        digest = blake3()
        os.lseek(self.fd, 0, os.SEEK_SET)
        while chunk := os.read(self.fd, min(CHUNK, length)):
            digest.update(chunk)
            length -= len(chunk)
        return digest.digest()


def _version(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _refuse_special(path: str, status: os.stat_result) -> None:
    if stat.S_IFMT(status.st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
        raise ConsortiumError(f"{printable(path)} is a {describe_kind(status)}, not a file.")
