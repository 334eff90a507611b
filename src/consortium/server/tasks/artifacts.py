"""The artifacts of one task: its `services.artifacts`, and where its large output goes."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass

from consortium.errors import ConflictError, LimitError
from consortium.protocol.payload import PayloadSource, as_payload
from consortium.protocol.records import Artifact
from consortium.server.artifacts.growing import GrowingArtifact
from consortium.server.artifacts.service import CHUNK, derive_id
from consortium.server.tasks.permissions import readable_artifact
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import Checkpoint, Heading
from consortium.support.signals import Signal


@dataclass(slots=True)
class TaskArtifactWriter:
    growing: GrowingArtifact
    discarded: bool = False

    @property
    def id(self) -> str:
        return self.growing.record.id

    @property
    def size(self) -> int:
        return self.growing.taken

    @property
    def digest(self) -> str:
        return self.growing.digest

    async def write(self, data: bytes) -> None:
        await self.growing.write(bytes(data))

    async def close(self) -> Artifact:
        await self.growing.close(complete=True)
        return self.growing.snapshot()

    def discard(self) -> None:
        self.discarded = True


class TaskArtifacts:
    def __init__(self, resources: Resources, heading: Heading, changed: Signal) -> None:
        self.writers: dict[str, TaskArtifactWriter] = {}
        self.borrowed: set[str] = set()
        """Those that it has asked for by id. Retention leaves them while the task runs."""
        self.closed = False
        self._resources = resources
        self._heading = heading
        self._changed = changed

    @property
    def storing(self) -> bool:
        """Whether the store has yet to take some of what was written."""
        return any(each.size > each.growing.record.size for each in self.writers.values())

    def create(self, name: str) -> TaskArtifactWriter:
        return self.open(derive_id(self._heading.id, "named", name), name)

    def open(self, artifact_id: str, name: str) -> TaskArtifactWriter:
        if writer := self.writers.get(artifact_id):
            return writer
        if self.closed:
            raise ConflictError("The task has ended, and can store no more.")
        if len(self.writers) >= (most := self._resources.limits.artifacts_per_task):
            raise LimitError(f"A task has at most {most:,} artifacts.")
        heading = self._heading
        growing = self._resources.artifacts.create(
            artifact_id, name, heading.submitted_by, heading.id
        )
        self.writers[artifact_id] = writer = TaskArtifactWriter(growing)
        self._changed.notify()
        return writer

    async def store(self, name: str, content: PayloadSource) -> Artifact:
        writer = self.create(name)
        if not writer.growing.open or writer.size:
            raise ConflictError(f"This task already has an artifact named {name!r}.")
        if payload := as_payload(content):
            async for chunk in payload:
                for start in range(0, len(chunk), CHUNK):
                    await writer.write(chunk[start : start + CHUNK])
        return await writer.close()

    async def get(self, artifact_id: str) -> Artifact:
        self.borrowed.add(artifact_id)
        submitter = self._resources.directory.caller(self._heading.submitted_by)
        return await readable_artifact(self._resources, submitter, artifact_id)

    async def read(self, artifact_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        await self.get(artifact_id)
        async for chunk in self._resources.artifacts.chunks(artifact_id, offset):
            yield chunk

    def check_export(self, folder: str) -> None:
        self._resources.downloads.locate(folder)

    async def export(self, artifact_id: str, folder: str) -> str:
        artifact = await self.get(artifact_id)
        return await self._resources.downloads.export(artifact, folder, self._heading.agent)

    def records(self) -> list[Artifact]:
        return [each.growing.snapshot() for each in self.writers.values() if not each.discarded]

    async def reopen(self, records: list[Artifact], checkpoint: Checkpoint | None) -> None:
        """After a restart: as the checkpoint left them, or without one as they are found."""
        for record in records:
            if record.complete and (checkpoint is None or record.id in checkpoint.closed_artifacts):
                growing = await self._resources.artifacts.reopen(record, None)
                await growing.close(complete=True)
            else:
                size = checkpoint.artifacts.get(record.id, 0) if checkpoint else None
                growing = await self._resources.artifacts.reopen(record, size)
                if size is not None and growing.record.size < size:
                    raise ConflictError(f"its artifact {record.name!r} has lost data")
            self.writers[record.id] = TaskArtifactWriter(growing)

    async def close(self, *, complete: bool) -> None:
        self.closed = True
        for writer in self.writers.values():
            await writer.growing.close(complete=complete and not writer.discarded)

    def unlist_discarded(self) -> None:
        """In the task's last commit, so that nobody who sees its end still finds them."""
        for writer in self.writers.values():
            if writer.discarded:
                self._resources.artifacts.unlist(writer.id)

    async def release(self) -> None:
        """After the task's last commit."""
        artifacts = self._resources.artifacts
        for writer in self.writers.values():
            artifacts.retire(writer.growing)
        await asyncio.gather(
            *(artifacts.forget(w.growing.record) for w in self.writers.values() if w.discarded)
        )
