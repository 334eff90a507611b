"""Every call that the API answers. REST and the SDK's socket both come through `perform`."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from consortium import __version__
from consortium.errors import ConflictError
from consortium.protocol import calls, records
from consortium.server.access.tokens import Caller
from consortium.server.artifacts.uploads import Uploads
from consortium.server.certificates.rotation import Rotation
from consortium.server.fleet.invites import Invites
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.service import Tasks

T = TypeVar("T")


class Operations:
    def __init__(
        self,
        resources: Resources,
        tasks: Tasks,
        invites: Invites,
        uploads: Uploads,
        rotation: Rotation,
    ) -> None:
        self._resources = resources
        self._roster = resources.roster
        self._tasks = tasks
        artifacts = resources.artifacts
        self.table: dict[type[calls.Call[Any]], Callable[[Caller, Any], Awaitable[Any]]] = {
            calls.GetServerInfo: self._server_info,
            calls.Submit: tasks.submit,
            calls.GetTask: lambda who, call: tasks.get(who, call.task_id),
            calls.WaitTask: lambda who, call: tasks.wait(who, call.task_id, call.timeout),
            calls.WatchTask: tasks.watch,
            calls.CancelTask: lambda who, call: tasks.cancel(who, call.task_id),
            calls.ListTasks: tasks.list,
            calls.SendInput: tasks.send_input,
            calls.ListAgents: self._list_agents,
            calls.GetAgent: self._get_agent,
            calls.WaitAgents: self._wait_agents,
            calls.LabelAgent: self._label_agent,
            calls.RevokeAgent: self._revoke_agent,
            calls.CreateInvite: invites.create,
            calls.GetCa: rotation.show,
            calls.RotateCa: rotation.rotate,
            calls.RetireCa: rotation.retire,
            calls.ListCapabilities: self._list_capabilities,
            calls.GetCapability: self._get_capability,
            calls.ListArtifacts: lambda _, call: artifacts.list(call.task_id, call.limit),
            calls.GetArtifact: lambda _, call: artifacts.get(call.artifact_id),
            calls.ReadArtifact: lambda _, c: artifacts.read(c.artifact_id, c.offset, c.size),
            calls.CreateArtifact: lambda who, call: uploads.create(who.name, call.name, call.key),
            calls.AppendArtifact: lambda who, c: uploads.append(
                who.name, c.artifact_id, c.offset, c.data
            ),
            calls.FinishArtifact: lambda who, c: uploads.finish(who.name, c.artifact_id, c.digest),
            calls.DeleteArtifact: self._delete_artifact,
        }

    def perform(self, caller: Caller, call: calls.Call[T]) -> Awaitable[T]:
        return self.table[type(call)](caller, call)

    async def _server_info(self, caller: Caller, _: calls.GetServerInfo) -> records.ServerInfo:
        return records.ServerInfo(__version__, caller.name, self._resources.catalogue.problems)

    async def _list_agents(self, _: Caller, call: calls.ListAgents) -> list[records.Agent]:
        return [member.record() for member in self._roster.select(call.target)]

    async def _get_agent(self, _: Caller, call: calls.GetAgent) -> records.Agent:
        return self._roster.get(call.name).record()

    async def _wait_agents(self, _: Caller, call: calls.WaitAgents) -> list[records.Agent]:
        members = await self._roster.wait_online(call.target, call.timeout)
        return [member.record() for member in members]

    async def _label_agent(self, _: Caller, call: calls.LabelAgent) -> records.Agent:
        member = self._roster.get(call.name)
        await self._roster.label(member, call.set, call.remove)
        return member.record()

    async def _revoke_agent(self, _: Caller, call: calls.RevokeAgent) -> None:
        member, writer = self._roster.get(call.name), self._resources.database.writer
        # Out of service first: a revocation must hold even while the disk is full.
        self._tasks.dispatcher.dismiss(member)
        writer.write(*member.revocation())
        await writer.synced()

    async def _list_capabilities(self, *_: object) -> list[records.Capability]:
        return [offering.record() for offering in self._resources.catalogue.all()]

    async def _get_capability(self, _: Caller, call: calls.GetCapability) -> records.Capability:
        return self._resources.catalogue.get(call.name).record()

    async def _delete_artifact(self, _: Caller, call: calls.DeleteArtifact) -> None:
        record = await self._resources.artifacts.get(call.artifact_id)
        if record.task_id in self._tasks.dispatcher.runs:
            raise ConflictError("The artifact's task is still running. Cancel that first.")
        await self._resources.artifacts.delete(record)
