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
from consortium.server.artifacts.growing import ArtifactSpace, GrowingArtifact
from consortium.server.artifacts.store import ArtifactStore
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.times import moment
from consortium.server.store.writer import RETRY_SECONDS
from consortium.support.bounded import drop_oldest
from consortium.support.files import explained

CHUNK = 1 * MIB
MAX_NAME = 1024
_RECENT = 64
_NAMESPACE = uuid.UUID("6f1d3c0e-52a7-4b0b-9d4e-0c7a5b1e8f21")


class Artifacts:
    def __init__(self, database: Database, store: ArtifactStore, limit: int) -> None:
        self.space = ArtifactSpace(store, database.writer, limit)
        self.growing: dict[str, GrowingArtifact] = {}
        self._database = database
        # Spares the database a query for each chunk of an artifact that is being read.
        self._recent: dict[str, Artifact] = {}
        self._removals: dict[str, asyncio.Task[None]] = {}

    async def load(self) -> None:
        await self.space.store.load()
        rows = await self._database.rows(select(func.sum(schema.artifacts.c.size)))
        self.space.used = rows[0][0] or 0

    def create(
        self, artifact_id: str, name: str, owner: str, task_id: str | None
    ) -> GrowingArtifact:
        name = clean_text(name)[:MAX_NAME].replace("\0", "\\0")
        with explained(f"store the artifact {name!r}"):
            self.space.store.create(artifact_id)
        record = Artifact(artifact_id, name, 0, None, False, task_id, owner, moment(time.time()))
        self.growing[artifact_id] = artifact = GrowingArtifact(self.space, record)
        artifact.save()
        return artifact

    async def reopen(self, record: Artifact, size: int | None) -> GrowingArtifact:
        """Continue one from before a restart, cut to `size` or as long as it is found."""
        with explained(f"open the artifact {record.name!r}"):
            listed, store = record.size, self.space.store
            record.size = await store.reopen(record.id, size)
            record.digest, record.complete = None, False
            artifact = GrowingArtifact(self.space, record)
            if (readable := await artifact.rehash()) < record.size:
                record.size = await store.reopen(record.id, readable)
        self.space.used += record.size - listed
        self.growing[record.id] = artifact
        artifact.save()
        return artifact

    def retire(self, artifact: GrowingArtifact) -> None:
        """Once its closed row is on disk, the database speaks for it."""
        if self.growing.get(artifact.record.id) is artifact:
            del self.growing[artifact.record.id]
            self._remember(artifact.record)

    def let_go(self, artifact: GrowingArtifact) -> None:
        """Leave it as last synced, for another node. Its writers and readers get MovedError."""
        if self.growing.get(artifact.record.id) is artifact:
            del self.growing[artifact.record.id]
            self._recent.pop(artifact.record.id, None)
            artifact.let_go()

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
        if artifact := self.growing.get(artifact_id):
            record, artifact.followed = artifact.record, True
            while record.digest is None and record.size < offset + size:
                await artifact.changed.wait()
                artifact.require_held()
        else:
            record = await self.get(artifact_id)
        size = min(size, record.size - offset)
        if size <= 0:
            return b""
        if artifact and self.space.fresh.size_at(artifact, offset) == size:
            return self.space.fresh.take(artifact, offset)
        with explained(f"read the artifact {record.name!r}"):
            data = await self.space.store.read(artifact_id, offset, size)
        if len(data) < size:
            if artifact:
                artifact.require_held()  # Its next node cuts it back to a checkpoint.
            raise damaged(record)
        return data

    async def open_ids(self) -> list[str]:
        """Of those that are still being written."""
        return [key for key, artifact in self.growing.items() if artifact.open]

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
            await self.space.store.delete(record.id)
            await self._database.writer.synced()
        await self.forget(record)

    def unlist(self, artifact_id: str) -> None:
        """Drop its row in the next commit. After that, `forget` it."""
        self._database.writer.write(statements.DELETE_ARTIFACT, {"where": artifact_id})

    async def forget(self, record: Artifact) -> None:
        """Free the bytes of an artifact whose row is gone."""
        self.growing.pop(record.id, None)
        self._recent.pop(record.id, None)
        self.space.used -= record.size
        await self.space.store.delete(record.id)

    def _remember(self, record: Artifact) -> Artifact:
        if record.digest is not None:  # Or it still grows, on another node.
            self._recent[record.id] = record
        drop_oldest(self._recent, _RECENT)
        return record


def damaged(record: Artifact) -> ConflictError:
    return ConflictError(f"The artifact {record.name!r} is damaged: some of it is missing.")


def derive_id(*parts: str) -> str:
    """The same parts give the same id, so that a repeat finds what the first try made."""
    return str(uuid.uuid5(_NAMESPACE, ascii(parts)))


def artifact_record(row: Row[Any]) -> Artifact:
    fields = {name: getattr(row, name) for name in Artifact.__struct_fields__}
    return Artifact(**{**fields, "created_at": moment(row.created_at)})
