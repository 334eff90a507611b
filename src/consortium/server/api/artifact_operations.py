"""The calls about artifacts."""

import asyncio
from weakref import WeakValueDictionary

from consortium.capabilities.shell import RECORDING
from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol import calls
from consortium.protocol.access import Action, Right
from consortium.protocol.records import Artifact, Chunk
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.artifacts.uploads import Uploads, upload_id
from consortium.server.tasks import approval
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.permissions import readable_artifact, require_right
from consortium.server.tasks.resources import Resources
from consortium.support.transfer.chunks import packed_aside, unpacked


class ArtifactOperations:
    def __init__(self, resources: Resources, uploads: Uploads, dispatcher: Dispatcher) -> None:
        self._resources = resources
        self._artifacts = resources.artifacts
        self._uploads = uploads
        self._dispatcher = dispatcher
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, caller: Caller, call: calls.GetArtifact) -> Artifact:
        return await readable_artifact(self._resources, caller, call.artifact_id)

    async def read(self, caller: Caller, call: calls.ReadArtifact) -> Chunk:
        await readable_artifact(self._resources, caller, call.artifact_id)
        data = await self._artifacts.read(call.artifact_id, call.offset, call.size)
        await self._resources.right_of_way.give_way(len(data))
        smaller = await packed_aside(data) if call.compress else None
        return Chunk(smaller or data, compressed=bool(smaller))

    async def create(self, caller: Caller, call: calls.CreateArtifact) -> Artifact:
        if not caller.role.has_any(Action.RUN):
            raise PermissionDeniedError(f"{caller.name} may run nothing, and so may not upload.")
        # A key gives the same id again, which would let an approved file be swapped for another.
        artifact_id = upload_id(caller.name, call.key)
        if await approval.rests_on(self._resources, artifact_id):
            raise ConflictError("A task that needs approval names that upload. Use another key.")
        return await self._uploads.create(caller.name, call.name, call.key)

    async def append(self, caller: Caller, call: calls.AppendArtifact) -> None:
        # In order, and so that one chunk at a time is held unpacked while the disk is behind.
        async with self._turns.setdefault(call.artifact_id, asyncio.Lock()):
            data = unpacked(call.data) if call.compressed else call.data
            await self._resources.right_of_way.give_way(len(data))
            await self._uploads.append(caller.name, call.artifact_id, call.offset, data)

    async def finish(self, caller: Caller, call: calls.FinishArtifact) -> Artifact:
        if call.artifact_id not in self._artifacts.growing:
            await readable_artifact(self._resources, caller, call.artifact_id)
        return await self._uploads.finish(caller.name, call.artifact_id, call.digest)

    async def delete(self, caller: Caller, call: calls.DeleteArtifact) -> None:
        record = await self._artifacts.get(call.artifact_id)
        # A recording is the only account of what its owner did in a shell.
        if record.owner != caller.name or (record.task_id and record.name == RECORDING):
            require_right(caller, Right.ADMINISTER)
        if record.task_id in self._dispatcher.runs:
            raise ConflictError("The artifact's task is still running. Cancel that first.")
        details = {"artifact": record.id, "name": record.name, "digest": record.digest}
        deleted = audit.entry(caller.name, "artifact.deleted", task=record.task_id, **details)
        self._resources.database.writer.write(*deleted)
        await self._artifacts.delete(record)
