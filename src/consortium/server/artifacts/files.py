"""Artifacts as files in one folder."""

import asyncio
import logging
import math
import os
import re
import threading
import time
from collections.abc import Container, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from sqlalchemy import func, select

from consortium.protocol.limits import MIB
from consortium.server.artifacts.local_io import read_at, write_at
from consortium.server.artifacts.location import is_shared
from consortium.server.store.database import Database
from consortium.server.store.disk import DiskGuard
from consortium.server.store.schema import agents, artifacts
from consortium.support.files import make_private_folder, sync_folder

ARTIFACT_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")

_SLOW_TO_FREE = 128 * MIB
_QUICK_READ_SECONDS = 0.003
_PATIENCE_AFTER_A_SLOW_READ = 30
"""In multiples of that read's time, so that reading holds the loop a thirtieth of the time."""
_PAGE = 500

log = logging.getLogger("consortium.store")


class FileStore:
    """A file for each artifact. It is opened for each call, so idle ones hold no descriptor."""

    appends_outlast_process = appends_from_threads = True

    def __init__(self, folder: Path, reserve: int, database: Database) -> None:
        make_private_folder(folder)
        self._folder = folder
        self._database = database
        self._disk = DiskGuard(folder, reserve)
        self._names_unsynced: set[str] = set()
        self._reads_slow_until = 0.0

    async def load(self) -> None:
        """Its folder was checked when it was made."""

    def create(self, artifact_id: str) -> None:
        self._cut(artifact_id, 0)

    async def reopen(self, artifact_id: str, size: int | None) -> int:
        return self._cut(artifact_id, size)

    def claim(self, size: int) -> None:
        self._disk.claim(size)

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        write_at(self._folder / artifact_id, offset, data)

    async def sync(self, artifact_id: str) -> None:
        await asyncio.to_thread(self._sync, artifact_id)

    def let_go(self, artifact_id: str) -> None:
        self._names_unsynced.discard(artifact_id)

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

    def own_ids(self) -> Iterator[str]:
        """Those that are stored, and that only this server can have made."""
        if is_shared(self._folder):
            log.warning("Several servers have used %s, so its orphans stay.", self._folder)
            return
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if ARTIFACT_ID.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.name

    def _cut(self, artifact_id: str, size: int | None) -> int:
        path = self._folder / artifact_id
        path.touch(0o600)
        self._names_unsynced.add(artifact_id)
        found = path.stat().st_size
        if size is None or size >= found:
            return found
        os.truncate(path, size)
        return size

    def _sync(self, artifact_id: str) -> None:
        with (self._folder / artifact_id).open("r+b", buffering=0) as file:
            os.fsync(file.fileno())
        if artifact_id in self._names_unsynced:
            sync_folder(self._folder)
            self._names_unsynced.discard(artifact_id)

    def _delete(self, artifact_id: str) -> None:
        self._names_unsynced.discard(artifact_id)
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
