"""Artifacts that a client writes. One outlasts a server restart, but not a client that is gone."""

import asyncio
from contextlib import suppress

from sqlalchemy import select

from consortium.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
)
from consortium.protocol.records import Artifact
from consortium.server.artifacts.growing import GrowingArtifact
from consortium.server.artifacts.service import Artifacts, artifact_record, derive_id
from consortium.server.store import schema
from consortium.server.store.database import Database
from consortium.support.signals import deadline_after

_GAP_SECONDS = 5.0


def upload_id(owner: str, key: str) -> str:
    return derive_id("upload", owner, key)


class Uploads:
    def __init__(self, database: Database, artifacts: Artifacts, patience: float) -> None:
        self._database = database
        self._artifacts = artifacts
        self._patience = patience
        self._watchers: dict[str, asyncio.Task[None]] = {}

    async def load(self) -> None:
        table = schema.artifacts
        query = select(table).where(table.c.task_id.is_(None), table.c.digest.is_(None))
        for row in await self._database.rows(query):
            if row.id not in self._watchers:  # Or an earlier try got as far.
                self._watch(await self._artifacts.reopen(artifact_record(row), None))

    def close(self) -> None:
        for watcher in self._watchers.values():
            watcher.cancel()

    async def create(self, owner: str, name: str, key: str) -> Artifact:
        artifact_id = upload_id(owner, key)
        with suppress(NotFoundError):
            return await self._artifacts.get(artifact_id)
        if artifact_id not in self._artifacts.growing:
            self._watch(self._artifacts.create(artifact_id, name, owner, None))
        await self._database.writer.synced()
        return await self._artifacts.get(artifact_id)

    async def append(self, owner: str, artifact_id: str, offset: int, data: bytes) -> None:
        artifact = self._own(owner, artifact_id)
        if self._database.shared:
            # Appends that were passed on a second time may have changed places.
            deadline = deadline_after(_GAP_SECONDS)
            with suppress(TimeoutError):
                while artifact.open and artifact.taken < offset:
                    await artifact.changed.wait(deadline)
        repeated = artifact.taken - offset
        if repeated < 0:
            raise ConflictError(
                f"The upload has {artifact.taken} bytes, so it cannot go on at {offset}."
            )
        await artifact.write(data[repeated:])
        if not self._artifacts.space.store.appends_outlast_process:
            # The client will not send again what was confirmed.
            await artifact.sync(offset + len(data))

    async def finish(self, owner: str, artifact_id: str, digest: str | None) -> Artifact:
        if artifact_id in self._artifacts.growing:
            artifact = self._own(owner, artifact_id)
            await artifact.close(complete=digest in (None, artifact.digest))
            await self._database.writer.synced()
        record = await self._artifacts.get(artifact_id)
        if digest not in (None, record.digest) or not record.complete:
            raise InvalidRequestError("The upload is incomplete or damaged: its digest differs.")
        return record

    def _own(self, owner: str, artifact_id: str) -> GrowingArtifact:
        artifact = self._artifacts.growing.get(artifact_id)
        if artifact is None:
            raise ConflictError(f"{artifact_id!r:.80} is not an upload of yours that is open.")
        if artifact.record.owner != owner or artifact.record.task_id:
            raise PermissionDeniedError("That artifact is not an upload of yours.")
        return artifact

    def _watch(self, artifact: GrowingArtifact) -> None:
        self._watchers[artifact.record.id] = asyncio.create_task(self._see_out(artifact))

    async def _see_out(self, artifact: GrowingArtifact) -> None:
        with suppress(TimeoutError):
            while artifact.record.digest is None:
                async with asyncio.timeout(self._patience):
                    await artifact.changed.wait()
        await artifact.close(complete=False)
        await self._database.writer.synced()
        self._artifacts.retire(artifact)
        del self._watchers[artifact.record.id]
