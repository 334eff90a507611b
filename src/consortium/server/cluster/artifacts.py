"""Artifacts as every node sees them. One that still grows is read from the node that writes it."""

import asyncio
from collections.abc import Awaitable
from functools import partial
from typing import TYPE_CHECKING

from sqlalchemy import func, select

from consortium.protocol.records import Artifact
from consortium.server.artifacts.growing import GrowingArtifact
from consortium.server.artifacts.service import Artifacts
from consortium.server.cluster import errands
from consortium.server.store.schema import artifacts

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

RECOUNT_SECONDS = 60.0


class SharedArtifacts(Artifacts):
    node: "Node"
    _unlisted = 0

    def create(
        self, artifact_id: str, name: str, owner: str, task_id: str | None
    ) -> GrowingArtifact:
        def count_listed() -> None:
            self._unlisted -= 1

        artifact = super().create(artifact_id, name, owner, task_id)
        self._unlisted += 1
        self._database.writer.after_commit(count_listed)
        return artifact

    async def until_listed(self) -> None:
        """Whoever hears of an artifact may ask any node for it, which then needs its row."""
        if self._unlisted:
            await self._database.writer.synced()

    def forget_records(self) -> None:
        """Another node may have deleted one."""
        self._recent.clear()

    async def get(self, artifact_id: str) -> Artifact:
        record = await super().get(artifact_id)
        if record.digest is not None or artifact_id in self.growing:
            return record
        place = partial(self._writer_of, record)
        return await self.node.router.send(errands.GetGrowing(artifact_id), place)

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        async def attempt() -> bytes:
            record = await Artifacts.get(self, artifact_id)
            if record.digest is not None or artifact_id in self.growing:
                return await Artifacts.read(self, artifact_id, offset, size)
            errand = errands.ReadGrowing(artifact_id, offset, size)
            return await self.node.peers.ask(await self._writer_of(record), errand)

        return await self.node.router.insist(attempt)

    async def open_ids(self) -> list[str]:
        query = select(artifacts.c.id).where(artifacts.c.digest.is_(None))
        return [row.id for row in await self._database.rows(query)]

    async def get_for_another(self, errand: errands.GetGrowing) -> Artifact:
        return await self._as_its_writer(errand.artifact_id)

    async def read_for_another(self, errand: errands.ReadGrowing) -> bytes:
        await self._as_its_writer(errand.artifact_id)
        return await Artifacts.read(self, errand.artifact_id, errand.offset, errand.size)

    async def recount(self) -> None:
        """Each node counts its own writes as it goes, and the others' from time to time."""
        query = select(func.sum(artifacts.c.size)).where(artifacts.c.digest.is_not(None))
        while True:
            await asyncio.sleep(RECOUNT_SECONDS)
            closed = int((await self._database.rows(query))[0][0] or 0)
            self.space.used = closed + sum(a.record.size for a in self.growing.values() if a.open)

    async def _as_its_writer(self, artifact_id: str) -> Artifact:
        record = await super().get(artifact_id)
        if record.digest is None and artifact_id not in self.growing:
            await self.node.router.require_here(partial(self._writer_of, record))
            # That may have taken its task up. If not, its writer broke off for good.
            record = await super().get(artifact_id)
        return record

    def _writer_of(self, record: Artifact) -> Awaitable[int]:
        if record.task_id is None:
            return self.node.keeper_of_uploads()
        return self.node.router.place_of_task(record.task_id, even_if_ended=True)
