"""Reading and writing local files. Each call blocks, and keeps no descriptor."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Literal


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Add all of `data` to a file that ends at `offset`, or raise and add none."""
    try:
        with path.open("r+b", buffering=0) as file:
            file.seek(offset)
            rest = memoryview(data)
            while rest:
                rest = rest[file.write(rest) :]
    except OSError:
        with suppress(OSError):
            os.truncate(path, offset)
        raise


def read_at(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


@contextmanager
def synced_file(path: Path, mode: Literal["wb", "xb"]) -> Iterator[BinaryIO]:
    """A file for its owner alone, whose bytes are on disk when the block ends."""
    with open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
