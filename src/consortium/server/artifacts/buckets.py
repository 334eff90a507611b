"""A place for objects that are written once, which waits out its own outages."""

import asyncio
import errno
import logging
import math
import os
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import TypeVar

from consortium.errors import ConsortiumError, UnavailableError
from consortium.server.artifacts.local_io import read_at, synced_file
from consortium.support.files import explained, make_private_folder, sync_folder

PAGE = 500
MARKER = "installation"
"""The name of the first object in a folder, which shows that the folder is the right one."""
_FIRST_PAUSE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 2.0
_SETTLING_SECONDS = 10.0
"""A store that is starting may deny its keys or objects. So soon after an outage, ask again."""
_DOUBT_SECONDS = 1.0
"""One that is stopping may refuse a good request. A refusal counts once it has lasted so long."""
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN}

T = TypeVar("T")

log = logging.getLogger("consortium.store")


class Bucket(ABC):
    """Each try raises UnavailableError in an outage, and another ConsortiumError if refused."""

    def __init__(self, url: str) -> None:
        self.url = url
        self._down = False
        self._failed_at = -math.inf

    @abstractmethod
    async def try_put(self, key: str, data: bytes) -> None:
        """Durable when it returns."""

    @abstractmethod
    async def try_get(self, key: str, start: int, end: int) -> bytes:
        """Raises FileNotFoundError if there is no such object."""

    @abstractmethod
    async def try_delete(self, keys: Sequence[str]) -> None: ...

    @abstractmethod
    def pages(self, folder: str) -> AsyncIterator[dict[str, float]]:
        """The keys in `folder`, each with the time when it was written."""

    async def put(self, key: str, data: bytes, patience: float = math.inf) -> None:
        await self._persist(lambda: self.try_put(key, data), patience)

    async def get(self, key: str, start: int, end: int, patience: float = math.inf) -> bytes:
        """Empty if there is no such object."""
        try:
            return await self._persist(lambda: self.try_get(key, start, end), patience)
        except FileNotFoundError:
            return b""

    async def _persist(self, attempt: Callable[[], Awaitable[T]], patience: float) -> T:
        deadline, pause = time.monotonic() + patience, _FIRST_PAUSE_SECONDS
        refused_at = math.inf
        while True:
            try:
                result = await attempt()
            except UnavailableError as error:
                self._failed_at = time.monotonic()
                if self._failed_at >= deadline:
                    raise
                if not self._down:
                    log.warning("Artifacts wait until their store is back. %s", error)
                self._down = True
            except (ConsortiumError, FileNotFoundError):
                refused_at = min(refused_at, now := time.monotonic())
                if now > max(self._failed_at + _SETTLING_SECONDS, refused_at + _DOUBT_SECONDS):
                    raise
            else:
                if self._down:
                    log.info("The artifact store at %s is back.", self.url)
                self._down = False
                return result
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)


class FolderBucket(Bucket):
    """A folder that every node mounts. All calls are on threads, as a mount can hang."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder.as_uri())
        make_private_folder(folder)
        self._folder = folder

    async def try_put(self, key: str, data: bytes) -> None:
        with self._translated("write to"):
            await asyncio.to_thread(self._write, self._folder / key, data)

    async def try_get(self, key: str, start: int, end: int) -> bytes:
        with self._translated("read from"), suppress(FileNotFoundError):
            return await asyncio.to_thread(read_at, self._folder / key, start, end - start)
        raise FileNotFoundError(key)

    async def try_delete(self, keys: Sequence[str]) -> None:
        def unlink() -> None:
            for key in keys:
                (self._folder / key).unlink(missing_ok=True)

        with self._translated("delete from"):
            await asyncio.to_thread(unlink)

    async def pages(self, folder: str) -> AsyncIterator[dict[str, float]]:
        def walk() -> Iterator[tuple[str, float]]:
            with os.scandir(self._folder / folder) as entries:
                for entry in entries:
                    with suppress(FileNotFoundError):
                        if entry.is_file(follow_symlinks=False):
                            yield f"{folder}/{entry.name}", entry.stat().st_mtime

        found = walk()
        with self._translated("list"):
            while page := await asyncio.to_thread(lambda: dict(islice(found, PAGE))):
                yield page

    def _write(self, path: Path, data: bytes) -> None:
        """In place: nothing reads an object before its row is committed."""
        if not path.parent.is_dir():
            if path.name != MARKER:  # The bytes would land under a mount that has gone.
                raise OSError(errno.ESTALE, f"{path.parent} is missing")
            path.parent.mkdir(0o700, exist_ok=True)
            sync_folder(self._folder)
        with synced_file(path, "wb") as file:
            file.write(data)
        sync_folder(path.parent)

    @contextmanager
    def _translated(self, action: str) -> Iterator[None]:
        with explained(f"{action} {self.url}"):
            try:
                yield
            except OSError as error:
                if error.errno in _PASSING:
                    raise UnavailableError(f"Cannot reach {self.url}: {error.strerror}.") from error
                raise
