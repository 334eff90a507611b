"""Files that only their owner may read, and that a crash never leaves half written."""

import errno
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from consortium.errors import ConflictError, ConsortiumError, LimitError


def write_private(path: Path, data: bytes, check: Callable[[Path], None] | None = None) -> None:
    """Replace `path` whole or not at all. The new file has mode 0600 from its creation.

    `check` is given the new file before it takes the old one's place, and raises to keep the old.
    """
    with explained(f"write {path}"):
        descriptor, staged = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.write(data)
                file.flush()
                os.fsync(descriptor)
            if check:
                check(Path(staged))
            Path(staged).replace(path)
        except BaseException:
            Path(staged).unlink(missing_ok=True)
            raise
        sync_folder(path.parent)


def make_private_folder(path: Path) -> None:
    """Make a folder of mode 0700, and its parents.

    A folder that already holds something keeps its mode: it may be `/tmp`, or someone's home.
    """
    with explained(f"use {path} as a folder"):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not any(path.iterdir()) and (
            sys.platform == "win32" or path.stat().st_uid == os.geteuid()
        ):
            path.chmod(0o700)


def sync_folder(path: Path) -> None:
    """Make the folder's list of names durable. Windows has no such call."""
    if sys.platform != "win32":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def lock_folder(folder: Path, program: str, patience: float = 0) -> Iterator[None]:
    """Hold `folder` for this process alone. The system frees it however the process ends."""
    from filelock import FileLock, Timeout

    make_private_folder(folder)
    lock = FileLock(folder / "lock", mode=0o600, thread_local=False)
    with explained(f"lock {folder}"):
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            raise ConflictError(
                f"Another {program} is already using {folder}. Stop it, or choose another folder."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def explained(action: str) -> Iterator[None]:
    """Turn the system's refusal of `action`, such as "write FILE", into an error for the user."""
    try:
        yield
    except OSError as error:
        kind = LimitError if error.errno in (errno.ENOSPC, errno.EDQUOT) else ConsortiumError
        raise kind(f"Cannot {action}: {error.strerror or error}.") from error
