"""Opened folders, and all that differs by system in handling files.

On POSIX a name is looked up from the folder's descriptor, so a link swapped in on the way leads
nowhere new. Windows has no such calls: there the open handle keeps the folder from being renamed.
"""

# pathlib cannot work from a descriptor.
# ruff: noqa: PTH101, PTH118

import os
import re
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from consortium.support.system.owners import Owner

if sys.platform == "win32":
    import _winapi
    import msvcrt

    _NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY
    _SHARE_READ_WRITE, _SHARE_DELETE = 0x3, 0x4
    _BACKUP_SEMANTICS, _OPEN_REPARSE_POINT = 0x02000000, 0x00200000

    def _open(path: str, dir_fd: int | None, *, folder: bool, follow: bool) -> int:
        # A file is shared for deletion, so that a log can be rotated while it is read.
        share = _SHARE_READ_WRITE | (0 if folder else _SHARE_DELETE)
        flags = _BACKUP_SEMANTICS | (0 if follow else _OPEN_REPARSE_POINT)
        handle = _winapi.CreateFile(
            path, _winapi.GENERIC_READ, share, 0, _winapi.OPEN_EXISTING, flags, 0
        )
        return msvcrt.open_osfhandle(handle, os.O_RDONLY | os.O_NOINHERIT)

    def kind_of(status: os.stat_result) -> int:
        """One of `stat.S_IF*`. A junction counts as a link."""
        is_junction = status.st_reparse_tag == stat.IO_REPARSE_TAG_MOUNT_POINT
        return stat.S_IFLNK if is_junction else stat.S_IFMT(status.st_mode)

    def _acts_as(*owners: int) -> bool:
        return True

    def _lock(fd: int, *, wait: bool) -> bool:
        return False

else:
    import fcntl

    _NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

    def _open(path: str, dir_fd: int | None, *, folder: bool, follow: bool) -> int:
        # Without O_NONBLOCK, a FIFO swapped in for a file would block for ever.
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY
        flags |= (os.O_DIRECTORY if folder else 0) | (0 if follow else os.O_NOFOLLOW)
        return os.open(path, flags, dir_fd=dir_fd)

    def kind_of(status: os.stat_result) -> int:
        """One of `stat.S_IF*`."""
        return stat.S_IFMT(status.st_mode)

    def _acts_as(*owners: int) -> bool:
        return os.geteuid() in (0, *owners)

    def _lock(fd: int, *, wait: bool) -> bool:
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        except OSError:
            return False
        return True


CAN_SYNC_ALL = sys.platform == "linux"
_NOT_PLAIN = re.compile(
    # Windows reads these as a drive, a stream or a device, and drops a closing dot or space.
    r"[/\\:\0]|[. ]\Z|\A\Z|\A(?i:con|prn|aux|nul|conin\$|conout\$|(com|lpt)[\d¹²³]) *(\.|\Z)"
    if sys.platform == "win32"
    else r"[/\0]|\A\.{0,2}\Z"
)


def is_plain(name: str) -> bool:
    """Whether `name`, used in a folder, can only mean an entry of that folder."""
    return _NOT_PLAIN.search(name) is None


def open_for_reading(path: str) -> int:
    return _open(path, None, folder=False, follow=True)


class Folder:
    """No method follows a link in the last step of `name`."""

    is_readable = True

    def __init__(self, path: str, fd: int | None = None) -> None:
        self.path = path
        self.fd = _open(path, None, folder=True, follow=True) if fd is None else fd
        self._dir_fd = None if sys.platform == "win32" else self.fd
        self._prefix = os.path.join(path, "") if sys.platform == "win32" else ""

    @classmethod
    def for_writing(cls, path: str) -> Self:
        """On Linux it may be a drop box, which cannot be listed or synced."""
        try:
            return cls(path)
        except PermissionError:
            if sys.platform != "linux":
                raise
            folder = cls(path, os.open(path, os.O_PATH | os.O_DIRECTORY))
            folder.is_readable = False
            return folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        os.close(self.fd)

    def path_of(self, name: str) -> str:
        return os.path.join(self.path, name)

    def entries(self) -> Iterator[os.DirEntry[str]]:
        with os.scandir(self.path if self._dir_fd is None else self._dir_fd) as entries:
            yield from entries

    def status(self, name: str) -> os.stat_result | None:
        try:
            return os.stat(self._prefix + name, dir_fd=self._dir_fd, follow_symlinks=False)
        except FileNotFoundError:
            return None

    def enter(self, name: str) -> "Folder":
        fd = _open(self._prefix + name, self._dir_fd, folder=True, follow=False)
        return Folder(self.path_of(name), fd)

    def open_file(self, name: str) -> int:
        return _open(self._prefix + name, self._dir_fd, folder=False, follow=False)

    def read_link(self, name: str) -> str:
        return os.readlink(self._prefix + name, dir_fd=self._dir_fd)

    def create_file(self, name: str) -> int:
        return os.open(self._prefix + name, _NEW_FILE, 0o600, dir_fd=self._dir_fd)

    def create_folder(self, name: str) -> None:
        os.mkdir(self._prefix + name, 0o700, dir_fd=self._dir_fd)

    def create_link(self, name: str, target: str, mtime_ns: int) -> None:
        os.symlink(target, self._prefix + name, dir_fd=self._dir_fd)
        if sys.platform != "win32":
            os.utime(name, ns=(mtime_ns, mtime_ns), dir_fd=self.fd, follow_symlinks=False)

    def give(self, name: str, owner: Owner) -> None:
        if sys.platform != "win32":
            os.chown(name, *owner, dir_fd=self.fd, follow_symlinks=False)

    def stamp(self, name: str, fd: int, mode: int | None, mtime_ns: int | None) -> None:
        """Set the mode and time of `name`, which is open as `fd`."""
        target = self._prefix + name if sys.platform == "win32" else fd
        if mtime_ns is not None:
            os.utime(target, ns=(mtime_ns, mtime_ns))
        if mode is not None:
            os.chmod(target, mode)

    def is_writable(self) -> bool:
        return os.access(self._prefix + os.curdir, os.W_OK, dir_fd=self._dir_fd)

    def is_ours(self) -> bool:
        return _acts_as(os.fstat(self.fd).st_uid)

    @contextmanager
    def made_writable(self) -> Iterator[None]:
        """For a read-only folder that is ours. It gets its mode back."""
        target = self.path if sys.platform == "win32" else self.fd
        mode = stat.S_IMODE(os.fstat(self.fd).st_mode)
        os.chmod(target, mode | stat.S_IWUSR)
        try:
            yield
        finally:
            os.chmod(target, mode)

    def protects(self, entry: os.stat_result) -> bool:
        """Whether its sticky bit keeps this process from replacing `entry`."""
        own = os.fstat(self.fd)
        return bool(own.st_mode & stat.S_ISVTX) and not _acts_as(own.st_uid, entry.st_uid)

    def claim(self, *, wait: bool) -> bool:
        """Hold it until it is closed or the process dies. False also where nothing can be held."""
        return _lock(self.fd, wait=wait)

    def unlock(self, name: str) -> None:
        """Let the owner empty a folder. Only for one that nobody else can swap for a link."""
        os.chmod(self._prefix + name, 0o700, dir_fd=self._dir_fd)

    def move(self, name: str, into: "Folder") -> None:
        source, target = self._prefix + name, into._prefix + name
        os.replace(source, target, src_dir_fd=self._dir_fd, dst_dir_fd=into._dir_fd)

    def remove_tree(self, name: str) -> None:
        shutil.rmtree(self._prefix + name, ignore_errors=True, dir_fd=self._dir_fd)

    def sync(self) -> None:
        """Make this folder's list of names durable. Windows has no such call."""
        if sys.platform != "win32":
            os.fsync(self.fd)

    def sync_all(self) -> None:
        """Make the folder's whole file system durable, where CAN_SYNC_ALL."""
        import ctypes

        if ctypes.CDLL(None, use_errno=True).syncfs(self.fd):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
