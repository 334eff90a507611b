"""Where artifacts' bytes live. Every name here is an id that the server made."""

import asyncio
import hashlib
import logging
import math
import os
import re
import socket
import threading
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from sqlalchemy import func, select

from consortium.errors import ConflictError, InvalidRequestError
from consortium.protocol.limits import MIB
from consortium.server.store.database import Database
from consortium.server.store.disk import DiskGuard
from consortium.server.store.schema import agents, artifacts
from consortium.support.files import explained, make_private_folder, sync_folder, write_private

ARTIFACTS_FOLDER = "artifacts"
ARTIFACT_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_LOCATION_FILE = "artifacts-location"
"""In the data folder, when artifacts are kept elsewhere, so that a backup finds them."""
_CLAIM = ".consortium-server-"
"""Each server that keeps artifacts in a folder outside its own leaves such a file there."""

log = logging.getLogger("consortium.store")

_SLOW_TO_FREE = 128 * MIB
_QUICK_READ_SECONDS = 0.003
_PATIENCE_AFTER_A_SLOW_READ = 30
"""In multiples of that read's time, so that reading holds the loop a thirtieth of the time."""
_PAGE = 500


class ArtifactStore(Protocol):
    """The plain methods are quick: they touch a local disk at most."""

    appends_outlast_process: bool
    """Whether what is not yet synced is still there after the server, but not its host, dies."""

    async def load(self) -> None:
        """Before any other call. Raises if the store cannot be used."""

    def create(self, artifact_id: str) -> None:
        """Start it empty, whatever the id held before."""

    async def reopen(self, artifact_id: str, size: int | None) -> int:
        """Go on with it here. Drops all past `size`, and returns its size."""

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        """Write at `offset`, which is the artifact's end: all of `data`, or none."""

    async def sync(self, artifact_id: str) -> None:
        """Make durable what was appended so far. One call at a time for each artifact."""

    def let_go(self, artifact_id: str) -> None:
        """Write no more of it here. What was synced stays."""

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes mean that the store has no more."""

    async def delete(self, artifact_id: str) -> None:
        """Free the bytes of an artifact whose row is gone."""

    async def sweep(self, before: float, growing: Container[str]) -> None:
        """Remove what a crash left with no row, if it was last written before that time."""


class FileStore:
    """A file for each artifact. It is opened for each call, so idle ones hold no descriptor."""

    appends_outlast_process = True

    def __init__(self, folder: Path, reserve: int, database: Database) -> None:
        make_private_folder(folder)
        self._folder = folder
        self._database = database
        self._disk = DiskGuard(folder, reserve)
        self._unlisted: set[str] = set()
        self._reads_slow_until = 0.0

    async def load(self) -> None:
        """Its folder was checked when it was made."""

    def create(self, artifact_id: str) -> None:
        self._cut(artifact_id, 0)

    async def reopen(self, artifact_id: str, size: int | None) -> int:
        return self._cut(artifact_id, size)

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        self._disk.claim(len(data))
        write_at(self._folder / artifact_id, offset, data)

    async def sync(self, artifact_id: str) -> None:
        await asyncio.to_thread(self._sync, artifact_id)

    def let_go(self, artifact_id: str) -> None:
        self._unlisted.discard(artifact_id)

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        # From the system's cache a read takes less than the hop to a thread. One that turns out
        # to be slow sends all reads to threads for a while.
        path, started = self._folder / artifact_id, time.monotonic()
        if started < self._reads_slow_until:
            return await asyncio.to_thread(read_at, path, offset, size)
        data = read_at(path, offset, size)
        if (took := time.monotonic() - started) > _QUICK_READ_SECONDS:
            self._reads_slow_until = started + took * _PATIENCE_AFTER_A_SLOW_READ
        return data

    async def delete(self, artifact_id: str) -> None:
        await asyncio.to_thread(self._delete, artifact_id)

    async def sweep(self, before: float, growing: Container[str]) -> None:
        rows = self._database.rows
        # Files older than the fleet belong to a lost database, and may be all that is left of it.
        since = (await rows(select(func.min(agents.c.enrolled_at))))[0][0] or before
        names = self.own_ids()
        while page := await asyncio.to_thread(set, islice(names, _PAGE)):
            known = await rows(select(artifacts.c.id).where(artifacts.c.id.in_(page)))
            for artifact_id in page - {row.id for row in known}:
                # With no pause between the look and the removal, as the id could be made again.
                if artifact_id not in growing and since <= self._changed_at(artifact_id) < before:
                    self._delete(artifact_id)
                    await asyncio.sleep(0)

    def _cut(self, artifact_id: str, size: int | None) -> int:
        path = self._folder / artifact_id
        path.touch(0o600)
        self._unlisted.add(artifact_id)
        found = path.stat().st_size
        if size is None or size >= found:
            return found
        os.truncate(path, size)
        return size

    def _sync(self, artifact_id: str) -> None:
        with (self._folder / artifact_id).open("r+b", buffering=0) as file:
            os.fsync(file.fileno())
        if artifact_id in self._unlisted:
            sync_folder(self._folder)
            self._unlisted.discard(artifact_id)

    def _delete(self, artifact_id: str) -> None:
        self._unlisted.discard(artifact_id)
        path = self._folder / artifact_id
        with suppress(FileNotFoundError):
            if os.name == "posix" and path.stat().st_size >= _SLOW_TO_FREE:
                # The name goes at once. Its blocks go at the close, which nobody need wait for.
                held = os.open(path, os.O_RDONLY)
                try:
                    path.unlink()
                finally:
                    threading.Thread(target=os.close, args=[held], daemon=True).start()
            else:
                path.unlink()

    def _changed_at(self, artifact_id: str) -> float:
        try:
            return (self._folder / artifact_id).stat().st_mtime
        except FileNotFoundError:
            return math.inf

    def own_ids(self) -> Iterator[str]:
        """Those that are stored, and that only this server can have made."""
        if len(list(self._folder.glob(f"{_CLAIM}*"))) > 1:
            log.warning("Several servers have used %s, so its orphans stay.", self._folder)
            return
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if ARTIFACT_ID.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.name


def write_at(path: Path, offset: int, data: bytes) -> None:
    """Add all of `data` to a file that ends at `offset`, or raise and add none."""
    try:
        with path.open("r+b") as file:
            file.seek(offset)
            file.write(data)
    except OSError:
        with suppress(OSError):
            os.truncate(path, offset)
        raise


def read_at(path: Path, offset: int, size: int) -> bytes:
    with path.open("rb") as file:
        file.seek(offset)
        return file.read(size)


def folder_at(url: str) -> Path:
    parts = urlsplit(url)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not parts.path:
        raise InvalidRequestError(f"Artifacts cannot be kept at {url!r}. Write file:///A/FOLDER.")
    return Path(url2pathname(parts.path)).absolute()


def record_folder(data_folder: Path, elsewhere: Path | None) -> None:
    if elsewhere is None:
        (data_folder / _LOCATION_FILE).unlink(missing_ok=True)
        return
    server = f"{socket.gethostname()} {data_folder.resolve()!a}"
    with explained(f"use {elsewhere} for artifacts"):
        (elsewhere / f"{_CLAIM}{hashlib.sha256(server.encode()).hexdigest()[:16]}").touch(0o600)
    if _recorded(data_folder) != str(elsewhere):
        write_private(data_folder / _LOCATION_FILE, bytes(elsewhere))


def record_bucket(data_folder: Path, url: str) -> None:
    write_private(data_folder / _LOCATION_FILE, os.fsencode(url))


def recorded_folder(data_folder: Path) -> Path:
    """Where the server kept artifacts when it last ran."""
    location = _recorded(data_folder)
    if location is None:
        return data_folder / ARTIFACTS_FOLDER
    if not Path(location).is_absolute():
        raise ConflictError(
            f"This server keeps its artifacts at {location}, which a backup cannot include. "
            f"Stop the server and copy {data_folder}, and copy the artifacts with their own tools."
        )
    return Path(location)


def _recorded(data_folder: Path) -> str | None:
    record = data_folder / _LOCATION_FILE
    return os.fsdecode(record.read_bytes()) if record.exists() else None
