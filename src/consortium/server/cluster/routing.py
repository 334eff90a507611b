"""Takes each call to the node that can answer it, and follows if that changes meanwhile."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from msgspec import Raw
from msgspec.structs import replace
from sqlalchemy import select

from consortium.errors import InvalidRequestError, NotFoundError
from consortium.protocol import calls
from consortium.server.access.caller import Caller, Session
from consortium.server.api.client_socket import decode_call
from consortium.server.cluster import errands
from consortium.server.cluster.peer import encode
from consortium.server.moved import MovedError
from consortium.server.store.schema import artifacts, tasks
from consortium.support.backoff import retry_delay
from consortium.support.bounded import drop_oldest

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

T = TypeVar("T")
Place = Callable[[], Awaitable[int]]
"""Finds the id of the node for some piece of work."""

_ROUTES_KEPT = 10_000

_ABOUT_A_TASK = (
    calls.GetTask | calls.WaitTask | calls.WatchTask | calls.SendInput
    | calls.CancelTask | calls.ApproveTask | calls.DenyTask
)  # fmt: skip
_ABOUT_AN_UPLOAD = (
    calls.CreateArtifact | calls.AppendArtifact | calls.FinishArtifact | calls.DeleteArtifact
)
# When one of these is answered, every node has the change in force.
_ANNOUNCED = {
    calls.LabelAgent, calls.RevokeAgent, calls.RotateCa, calls.RetireCa,
    calls.AddUser, calls.SetUserRole, calls.RemoveUser, calls.SetPassword,
    calls.CreateToken, calls.RevokeToken, calls.SaveRole, calls.RemoveRole,
    calls.SaveApprovalRule, calls.RemoveApprovalRule,
    calls.CancelJob, calls.DenyJob, calls.DeleteArtifact, calls.DrainNode,
}  # fmt: skip
_FOR_THE_LEADER = _ANNOUNCED | {
    calls.SubmitJob, calls.RetryJob, calls.WaitJob, calls.WatchJob, calls.ReadJobTasks,
    calls.ApproveJob, calls.ListJobs,
    calls.AddSchedule, calls.ListSchedules, calls.PauseSchedule, calls.RemoveSchedule,
    calls.CreateInvite, calls.RevokeInvite, calls.CreateSignInLink, calls.ReadAudit,
}  # fmt: skip


class Router:
    execute: Callable[[Caller | Session, calls.Call[Any], int], Awaitable[Any]]
    """Answers a call on this node."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._resources = node.resources
        # Spares the database a query for each chunk that passes through this node.
        self._agents_by_task: dict[str, str] = {}

    async def perform(self, who: Caller | Session, call: calls.Call[T], depth: int = 0) -> T:
        current = _with_a_key(call)
        repeated = False

        async def attempt() -> T:
            nonlocal current, repeated
            try:
                result: T = await self._attempt(who, current, depth)
            except MovedError:
                repeated = True
                if isinstance(current, calls.Submit):
                    current = replace(current, first_try=False)
                raise
            except NotFoundError:
                if call.removes and repeated:
                    return None  # type: ignore[return-value]
                raise
            return result

        return await self.insist(attempt)

    async def send(self, errand: errands.Errand[T], place: Place) -> T:
        async def attempt() -> T:
            return await self._node.peers.ask(await place(), errand)

        return await self.insist(attempt)

    async def insist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        failures = 0
        while True:
            try:
                return await attempt()
            except MovedError:
                await asyncio.sleep(failures and retry_delay(failures, first=0.005, longest=0.25))
                await self._node.catch_up()
                failures += 1

    async def answer(self, relay: errands.Relay) -> Any:
        directory, call = self._resources.directory, decode_call(relay.call)
        assert call is not None
        await self.require_here(partial(self._place, call))
        who = (
            directory.tokens.get(relay.token_id) if relay.token_id else directory.caller(relay.user)
        )
        return await self._here(who, call, relay.depth)

    async def require_here(self, place: Place) -> None:
        if await place() != self._node.id:
            raise MovedError

    async def place_of_task(self, task_id: str, *, even_if_ended: bool = False) -> int:
        """Any node can read a task that has ended, or say that there is none."""
        node = self._node
        if run := node.dispatcher.runs.get(task_id):
            # Not at once: it may be only half taken up.
            return await node.holding.holder(run.lane.member.id)
        if (agent_id := self._agents_by_task.get(task_id)) is None:
            query = select(tasks.c.agent_id, tasks.c.finished_at).where(tasks.c.id == task_id)
            rows = await self._resources.database.rows(query)
            if not rows or (rows[0].finished_at and not even_if_ended):
                return node.id
            self._agents_by_task[task_id] = agent_id = rows[0].agent_id
            drop_oldest(self._agents_by_task, _ROUTES_KEPT)
        return await node.holding.holder(agent_id)

    async def _attempt(self, who: Caller | Session, call: calls.Call[Any], depth: int) -> Any:
        if (place := await self._place(call)) == self._node.id:
            return await self._here(who, call, depth)
        user, token_id = (who.caller.name, who.id) if isinstance(who, Session) else (who.name, None)
        try:
            relay = errands.Relay(user, token_id, Raw(encode(call)), depth)
        except (UnicodeError, OverflowError, TypeError, RecursionError) as error:
            raise InvalidRequestError(
                f"The call holds a value that cannot be sent: {error}"
            ) from None
        return calls.result_decoder(type(call)).decode(await self._node.peers.ask(place, relay))

    async def _here(self, who: Caller | Session, call: calls.Call[Any], depth: int) -> Any:
        try:
            result = await self.execute(who, call, depth)
        except NotFoundError:
            if call.removes:  # To a caller who repeats it, this says that it is done.
                await self._node.announce()
            raise
        if isinstance(call, _ABOUT_A_TASK | calls.Submit):
            await self._node.artifacts.until_listed()
        elif type(call) in _ANNOUNCED:
            await self._node.announce()
        return result

    async def _place(self, call: calls.Call[Any]) -> int:
        node, roster = self._node, self._resources.roster
        if isinstance(call, _ABOUT_A_TASK):
            return await self.place_of_task(call.task_id.strip().lower())
        if isinstance(call, calls.Submit):
            if not (call.single or call.target in roster.by_name):
                return await node.leader()
            members = roster.select(call.target)
            return await node.holding.holder(members[0].id) if len(members) == 1 else node.id
        if isinstance(call, calls.DrainNode):
            return node.named(call.name)
        if isinstance(call, calls.DeleteArtifact) and (task_id := await self._still_writing(call)):
            return await self.place_of_task(task_id)
        if isinstance(call, _ABOUT_AN_UPLOAD):
            return await node.keeper_of_uploads()
        return await node.leader() if type(call) in _FOR_THE_LEADER else node.id

    async def _still_writing(self, call: calls.DeleteArtifact) -> str | None:
        """The artifact's task, if that is unfinished: its node will refuse the deletion."""
        query = select(tasks.c.id).join(artifacts, artifacts.c.task_id == tasks.c.id)
        query = query.where(artifacts.c.id == call.artifact_id, tasks.c.finished_at.is_(None))
        rows = await self._resources.database.rows(query)
        return rows[0].id if rows else None


def _with_a_key(call: Any) -> Any:
    """A submission may have to be made again on another node, and must then find its first try."""
    if isinstance(call, calls.Submit) and call.key is None:
        return replace(call, key=secrets.token_hex(16), first_try=True)
    if isinstance(call, calls.SubmitJob | calls.RetryJob) and call.key is None:
        return replace(call, key=secrets.token_hex(16))
    return call
