"""The SDK's logic. `Client` wraps these same methods for code that does not use asyncio."""

import asyncio
import os
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Self, Unpack

from consortium.client import streams
from consortium.client.administration import Administration
from consortium.client.connection import RECONNECT_SECONDS, Connection
from consortium.client.jobs import Arguments, SubmitOptions
from consortium.client.paging import collect
from consortium.client.schedules import Schedules
from consortium.protocol import calls, records
from consortium.protocol.data import encode_data
from consortium.protocol.limits import MIB
from consortium.protocol.records import Artifact, Task
from consortium.protocol.states import TaskState
from consortium.support.ids import IdSource
from consortium.support.profile import Profile


class AsyncClient(Schedules, Administration):
    """Connects at the first call. After that, calls outlast a restart of the server.

    A task that does not succeed is returned like any other: look at its `state`. A call that
    the server refuses raises a `ConsortiumError`.
    """

    def __init__(
        self,
        profile: Profile,
        *,
        reconnect_for: float = RECONNECT_SECONDS,
        connection: Connection | None = None,
    ) -> None:
        self.profile = profile
        self._connection = connection or Connection(profile, reconnect_for)
        self._keys = IdSource()

    @classmethod
    def from_profile(
        cls, path: str | os.PathLike[str] | None = None, *, reconnect_for: float = RECONNECT_SECONDS
    ) -> Self:
        """From `path`, else from $CONSORTIUM_PROFILE, else the local server's own profile."""
        return cls(Profile.load(path), reconnect_for=reconnect_for)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Hang up. Calls in flight raise; their tasks go on."""
        await self._connection.close()

    async def server_info(self) -> records.ServerInfo:
        """The server's version, who you are, and the capability files that did not load."""
        return await self._connection.call(calls.GetServerInfo())

    async def metrics(self) -> str:
        """In Prometheus' text format."""
        return await self._connection.call(calls.GetMetrics())

    # Tasks.

    async def run(
        self, agent: str, capability: str, arguments: Arguments = None, **o: Unpack[SubmitOptions]
    ) -> Task:
        """Run a task on one agent, and wait for its end."""
        call = self._submission(agent, capability, arguments, True, **o)
        return (await self._connection.call(call))[0]

    async def submit(
        self, agent: str, capability: str, arguments: Arguments = None, **o: Unpack[SubmitOptions]
    ) -> Task:
        """Start a task on one agent, and return once it is stored."""
        call = self._submission(agent, capability, arguments, False, **o)
        return (await self._connection.call(call))[0]

    async def get_task(self, task_id: str) -> Task:
        """The task as it stands, with its events, data and artifacts."""
        return await self._connection.call(calls.GetTask(str(task_id)))

    async def wait(self, task_id: str, timeout: float | None = None) -> Task:
        """The task once it has ended. Raises TimeoutError, and leaves the task running."""
        if timeout == 0:
            if (task := await self.get_task(task_id)).state.is_final:
                return task
            raise TimeoutError
        async with asyncio.timeout(timeout):
            return await self._connection.call(calls.WaitTask(str(task_id)))

    async def cancel(self, task_id: str) -> Task:
        """Ask a task to stop, and return it as it stands. `wait` tells when it has."""
        return await self._connection.call(calls.CancelTask(str(task_id)))

    async def approve(self, task_id: str, revision: int = 1) -> Task:
        """Approve another user's task. `revision` is that of the `approval` that you have read."""
        return await self._connection.call(calls.ApproveTask(str(task_id), revision))

    async def deny(self, task_id: str, reason: str = "") -> Task:
        """End a task that awaits approval as `denied`. Its submitter sees `reason`."""
        return await self._connection.call(calls.DenyTask(str(task_id), reason))

    async def count_tasks(self, period: int = 3600, periods: int = 24) -> list[records.TaskCount]:
        """The tasks submitted in each of the last periods of `period` seconds, by state."""
        return await self._connection.call(calls.CountTasks(period, periods))

    async def list_tasks(
        self,
        *,
        agent: str | None = None,
        capability: str | None = None,
        state: TaskState | None = None,
        job_id: str | None = None,
        submitted_by: str | None = None,
        before: str | None = None,
        limit: int | None = 100,
    ) -> list[records.TaskSummary]:
        """Newest first. For the next page, pass the last id as `before`."""

        def ask(cursor: str | None, size: int) -> calls.ListTasks:
            return calls.ListTasks(agent, capability, state, cursor, size, submitted_by, job_id)

        return await collect(self._connection, ask, "id", before, limit)

    async def follow(self, task_id: str) -> AsyncIterator[records.Event]:
        """A task's events, from its first, until it ends."""
        async for update in self.watch(task_id, max_output=0):
            for event in update.events:
                yield event

    async def watch(self, task_id: str, *, max_output: int = MIB) -> AsyncIterator[records.Update]:
        """All that a task does, from its start: events, progress, output and new artifacts.

        Only the last update has `task` set. A slow reader delays nobody else.
        """
        async for update in streams.watch(self._connection, str(task_id), max_output):
            yield update

    async def send_input(
        self, task_id: str, messages: AsyncIterable[streams.Input] | Iterable[streams.Input]
    ) -> None:
        """Feed a task, and return when it has ended. Dicts go as data, and bytes as payloads."""
        await streams.InputFeed(self._connection, str(task_id)).run(messages)

    # Agents and capabilities.

    async def list_agents(
        self,
        target: str | None = None,
        *,
        online: bool | None = None,
        after: str | None = None,
        limit: int | None = None,
    ) -> list[records.Agent]:
        """By name, from the one that follows `after`. With no `limit`, all of them."""
        return await collect(
            self._connection, partial(calls.ListAgents, target, online), "name", after, limit
        )

    async def count_agents(self, target: str | None = None) -> records.AgentCount:
        """How many are online, and how many offline."""
        return await self._connection.call(calls.CountAgents(target))

    async def get_agent(self, name: str) -> records.Agent:
        """One agent, with its facts and the handlers that its host last said it allows."""
        return await self._connection.call(calls.GetAgent(name))

    async def wait_for_agents(self, target: str, timeout: float = 60) -> list[records.Agent]:
        """Wait until `target` matches, and all that it matches are online."""
        return await self._connection.call(calls.WaitAgents(target, timeout))

    async def label_agent(
        self, name: str, labels: Mapping[str, str] | None = None, *, remove: Sequence[str] = ()
    ) -> records.Agent:
        """Set `labels`, and take off the keys in `remove`. Other labels stay."""
        return await self._connection.call(calls.LabelAgent(name, dict(labels or {}), list(remove)))

    async def revoke_agent(self, name: str) -> None:
        """Drop the agent's link and refuse its certificate from now on."""
        await self._connection.call(calls.RevokeAgent(name))

    async def create_invite(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        uses: int = 1,
        ttl: float = 3600,
        replace: str | None = None,
    ) -> records.Invite:
        """A token that enrols `uses` hosts. `replace` names an agent whose place it gives."""
        return await self._connection.call(
            calls.CreateInvite(dict(labels or {}), uses, ttl, replace)
        )

    async def list_invites(
        self, *, after: str | None = None, limit: int | None = None
    ) -> list[records.OpenInvite]:
        """Those that can still enrol a host, by id, without their tokens."""
        return await collect(self._connection, calls.ListInvites, "id", after, limit)

    async def revoke_invite(self, invite_id: str) -> None:
        """End an invite. The hosts that it has enrolled stay."""
        await self._connection.call(calls.RevokeInvite(invite_id))

    async def get_ca(self) -> records.Authorities:
        """The CA and, during a rotation, the old one with the agents that still depend on it."""
        return await self._connection.call(calls.GetCa())

    async def rotate_ca(self) -> records.Authorities:
        """Make a new CA. The old one stays trusted until `retire_ca`."""
        return await self._connection.call(calls.RotateCa())

    async def retire_ca(self, *, force: bool = False) -> records.Authorities:
        """End trust in the old CA. Unless forced, it is refused while agents depend on that."""
        return await self._connection.call(calls.RetireCa(force))

    async def list_nodes(self) -> list[records.Node]:
        """The nodes of the cluster, oldest first. A lone server has none."""
        return await self._connection.call(calls.ListNodes())

    async def drain_node(self, name: str, *, timeout: float | None = None) -> records.Node:
        """Send a node's agents to the others. Returns it when they have gone, or at `timeout`."""
        return await self._connection.call(calls.DrainNode(name, timeout))

    async def list_capabilities(self) -> list[records.Capability]:
        """Their declarations, with the JSON Schema of their arguments."""
        return await self._connection.call(calls.ListCapabilities())

    async def reload_capabilities(self) -> list[str]:
        """Have the server read its folders again. Returns a line for each file that broke."""
        return await self._connection.call(calls.ReloadCapabilities())

    async def get_capability(self, name: str) -> records.Capability:
        """One declaration, with the JSON Schema of its arguments."""
        return await self._connection.call(calls.GetCapability(name))

    # Artifacts.

    async def list_artifacts(
        self,
        task_id: str | None = None,
        limit: int | None = 100,
        *,
        owner: str | None = None,
        before: str | None = None,
    ) -> list[Artifact]:
        """Newest first. For the next page, pass the last id as `before`."""
        return await collect(
            self._connection,
            lambda at, size: calls.ListArtifacts(task_id, size, owner, at),
            "id",
            before,
            limit,
        )

    async def get_artifact(self, artifact_id: str) -> Artifact:
        """Its record: name, size, digest and whether it is complete."""
        return await self._connection.call(calls.GetArtifact(artifact_id))

    async def read_artifact(self, artifact_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Its bytes, following it while it grows. `get_artifact` then says if it is complete."""
        async for chunk in streams.read_artifact(self._connection, artifact_id, offset):
            yield chunk

    async def create_artifact(self, name: str) -> Artifact:
        """An empty artifact for `write_artifact`. A task can read it while it is written."""
        return await self._connection.call(calls.CreateArtifact(name, self._keys.next()))

    async def write_artifact(
        self,
        artifact_id: str,
        chunks: AsyncIterable[bytes] | Iterable[bytes],
        *,
        digest: Callable[[], str] | None = None,
    ) -> Artifact:
        """Fill a new artifact and complete it. The server checks its digest against ours.

        If you hash the chunks yourself, pass a `digest` that gives their BLAKE3 at the end.
        """
        return await streams.write_artifact(self._connection, artifact_id, chunks, digest)

    async def put_artifact(
        self, name: str, content: bytes | AsyncIterable[bytes] | Iterable[bytes]
    ) -> Artifact:
        """`create_artifact` and `write_artifact` in one call."""
        chunks = [content] if isinstance(content, bytes) else content
        return await self.write_artifact((await self.create_artifact(name)).id, chunks)

    async def delete_artifact(self, artifact_id: str) -> None:
        """Remove its record and bytes. It is refused while the artifact's task runs."""
        await self._connection.call(calls.DeleteArtifact(artifact_id))

    def _submission(
        self,
        target: str,
        capability: str,
        arguments: Arguments,
        wait: bool,
        *,
        timeout: float | None = None,
        queue_for: float = 0,
        idempotency_key: str | None = None,
        words: Sequence[str] = (),
    ) -> calls.Submit:
        encode_data(arguments)
        return calls.Submit(
            target,
            capability,
            dict(arguments or ()),
            list(words),
            timeout,
            queue_for,
            single=True,
            wait=wait,
            key=idempotency_key or self._keys.next(),
            first_try=not idempotency_key,
        )
