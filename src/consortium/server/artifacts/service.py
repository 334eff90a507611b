"""All artifacts, growing or stored."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from typing import Any

from sqlalchemy import Row, func, select

from consortium.errors import ConflictError, NotFoundError
from consortium.protocol.data import clean_text
from consortium.protocol.limits import MIB
from consortium.protocol.records import Artifact
from consortium.server.artifacts.growing import GrowingArtifact, Shelves
from consortium.server.artifacts.store import ArtifactStore
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.times import moment
from consortium.server.store.writer import RETRY_SECONDS
from consortium.support.files import explained

CHUNK = 1 * MIB
MAX_NAME = 1024
_RECENT = 64
_QUICK_READ_SECONDS = 0.003
_PATIENCE_AFTER_A_SLOW_READ = 30
"""In multiples of that read's time, so that reading holds the loop a thirtieth of the time."""
_NAMESPACE = uuid.UUID("6f1d3c0e-52a7-4b0b-9d4e-0c7a5b1e8f21")


class Artifacts:
    def __init__(self, database: Database, store: ArtifactStore, space: int) -> None:
        self.shelves = Shelves(store, database.writer, space)
        self.growing: dict[str, GrowingArtifact] = {}
        self._database = database
        self._reads_slow_until = 0.0
        # Spares the database a query for each chunk of an artifact that is being read.
        self._recent: dict[str, Artifact] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}

    async def load(self) -> None:
        rows = await self._database.rows(select(func.sum(schema.artifacts.c.size)))
        self.shelves.used = rows[0][0] or 0

    def create(
        self, artifact_id: str, name: str, owner: str, task_id: str | None
    ) -> GrowingArtifact:
        name = clean_text(name)[:MAX_NAME].replace("\0", "\\0")
        with explained(f"store the artifact {name!r}"):
            self.shelves.store.cut(artifact_id, 0)
        record = Artifact(artifact_id, name, 0, None, False, task_id, owner, moment(time.time()))
        self.growing[artifact_id] = artifact = GrowingArtifact(self.shelves, record)
        artifact.save()
        return artifact

    async def reopen(self, record: Artifact, size: int | None) -> GrowingArtifact:
        """Continue one from before a restart, cut to `size` or as long as it is found."""
        with explained(f"open the artifact {record.name!r}"):
            found = self.shelves.store.cut(record.id, size)
            self.shelves.used += found - record.size
            record.size, record.digest, record.complete = found, None, False
            artifact = GrowingArtifact(self.shelves, record)
            await artifact.rehash()
        self.growing[record.id] = artifact
        artifact.save()
        return artifact

    def retire(self, artifact: GrowingArtifact) -> None:
        """Once its closed row is on disk, the database speaks for it."""
        if self.growing.pop(artifact.record.id, None):
            self._remember(artifact.record)

    async def get(self, artifact_id: str) -> Artifact:
        if artifact := self.growing.get(artifact_id):
            return artifact.snapshot()
        if record := self._recent.get(artifact_id):
            return record
        table = schema.artifacts
        if rows := await self._database.rows(select(table).where(table.c.id == artifact_id)):
            return self._remember(artifact_record(rows[0]))
        raise NotFoundError(f"No artifact has the id {artifact_id!r:.80}.")

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        """Waits while the artifact grows, so fewer than `size` bytes mean its end."""
        store = self.shelves.store
        if artifact := self.growing.get(artifact_id):
            record, artifact.followed = artifact.record, True
            while record.digest is None and record.size < offset + size:
                await artifact.changed.wait()
        else:
            record = await self.get(artifact_id)
        size = min(size, record.size - offset)
        if size <= 0:
            return b""
        if artifact and self.shelves.fresh.size_at(artifact, offset) == size:
            return self.shelves.fresh.take(artifact, offset)
        with explained(f"read the artifact {record.name!r}"):
            # From the system's cache a read takes less than the hop to a thread. One that turns
            # out to be slow sends all reads to threads for a while.
            started = time.monotonic()
            if started < self._reads_slow_until:
                data = await asyncio.to_thread(store.read, artifact_id, offset, size)
            else:
                data = store.read(artifact_id, offset, size)
                if (took := time.monotonic() - started) > _QUICK_READ_SECONDS:
                    self._reads_slow_until = started + took * _PATIENCE_AFTER_A_SLOW_READ
        if len(data) < size:
            raise ConflictError(f"The artifact {record.name!r} is damaged: its file is too short.")
        return data

    async def read_some(self, artifact_id: str, offset: int, most: int) -> bytes:
        """Of bytes that are there; up to the end of a chunk just written, which needs no copy."""
        fresh = self.shelves.fresh.size_at(self.growing.get(artifact_id), offset)
        return await self.read(artifact_id, offset, min(most, fresh or most))

    async def chunks(self, artifact_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Raises, in place of a short last chunk, if the writer broke off."""
        while len(chunk := await self.read(artifact_id, offset, CHUNK)) == CHUNK:
            offset += CHUNK
            yield chunk
        if not (record := await self.get(artifact_id)).complete:
            raise ConflictError(
                f"The artifact {record.name!r} is incomplete: its writer broke off."
            )
        if chunk:
            yield chunk

    async def delete(self, record: Artifact) -> None:
        if artifact := self.growing.get(record.id):
            await artifact.close(complete=False)
            record = artifact.record
        # One removal for all who ask meanwhile, and it outlasts a caller that gives up.
        if (removal := self._removals.get(record.id)) is None:
            removal = self._removals[record.id] = asyncio.create_task(self._remove(record))
            removal.add_done_callback(lambda _: self._removals.pop(record.id))
        await asyncio.shield(removal)

    async def _remove(self, record: Artifact) -> None:
        query = select(schema.artifacts.c.id).where(schema.artifacts.c.id == record.id)
        if record.id not in self.growing and not await self._database.rows(query):
            return
        self.unlist(record.id)
        try:
            async with asyncio.timeout(RETRY_SECONDS):
                await self._database.writer.synced()
        except TimeoutError:
            # On a disk with no room even for that commit, the bytes have to go first.
            await asyncio.to_thread(self.shelves.store.delete, record.id)
            await self._database.writer.synced()
        await self.forget(record)

    def unlist(self, artifact_id: str) -> None:
        """Drop its row in the next commit. After that, `forget` it."""
        self._database.writer.write(statements.DELETE_ARTIFACT, {"where": artifact_id})

    async def forget(self, record: Artifact) -> None:
        """Free the bytes of an artifact whose row is gone."""
        self.growing.pop(record.id, None)
        self._recent.pop(record.id, None)
        self.shelves.used -= record.size
        await asyncio.to_thread(self.shelves.store.delete, record.id)

    def _remember(self, record: Artifact) -> Artifact:
        self._recent[record.id] = record
        if len(self._recent) > _RECENT:
            del self._recent[next(iter(self._recent))]
        return record


def derive_id(*parts: str) -> str:
    """The same parts give the same id, so that a repeat finds what the first try made."""
    return str(uuid.uuid5(_NAMESPACE, ascii(parts)))


def artifact_record(row: Row[Any]) -> Artifact:
    fields = {name: getattr(row, name) for name in Artifact.__struct_fields__}
    return Artifact(**{**fields, "created_at": moment(row.created_at)})
