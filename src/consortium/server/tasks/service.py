"""What can be asked of tasks, by the API and by other tasks alike."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Protocol, Self, TypeVar

from msgspec.structs import replace
from sqlalchemy import func, select

from consortium.errors import ConflictError, NotFoundError, PermissionDeniedError
from consortium.protocol import calls, records
from consortium.protocol.access import Action
from consortium.protocol.states import MOVES, TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller, Session
from consortium.server.moved import MovedError
from consortium.server.store import schema
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.capability_services import services_for
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.recovery import recover
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import StoredTask, read_tasks
from consortium.server.tasks.submission import Submissions
from consortium.server.tasks.watching import watch_ended, watch_running
from consortium.support.bounded import drop_oldest

_BEING_READ = 16

T = TypeVar("T")

log = logging.getLogger("consortium.tasks")


class Perform(Protocol):
    def __call__(self, who: Caller | Session, call: calls.Call[T], depth: int) -> Awaitable[T]: ...


class Tasks:
    perform: Perform
    """Makes a call of the API, for a task that is so many tasks deep."""

    def __init__(self, resources: Resources, last_id: str | None) -> None:
        self.dispatcher = Dispatcher(resources, partial(services_for, self))
        self.submissions = Submissions(self.dispatcher, last_id)
        self._resources = resources
        self._runs = self.dispatcher.runs
        # Spares the database a query for each chunk of an ended task's output.
        self._being_read: dict[str, StoredTask] = {}

    @classmethod
    async def open(cls, resources: Resources) -> Self:
        """New ids will sort after every stored one, whatever the clock has done."""
        ((last_id,),) = await resources.database.rows(select(func.max(schema.tasks.c.id)))
        return cls(resources, last_id)

    async def resume(self) -> None:
        """On a lone server. A node takes an agent's tasks up as it comes to hold the agent."""
        unfinished = schema.tasks.c.state.in_(list(MOVES))
        if found := await self._resources.database.read(lambda c: read_tasks(c, unfinished)):
            await recover(self.dispatcher, found)
            log.info("Took up %d unfinished task(s).", len(found))

    async def submit(
        self, caller: Caller, call: calls.Submit, depth: int = 0
    ) -> list[records.Task]:
        found = []
        with self._resources.right_of_way:
            for task in await self.submissions.submit(caller, call, depth):
                if isinstance(task, str):
                    found.append(await self.wait(caller, task, None if call.wait else 0))
                else:
                    found.append((await task.wait()).record() if call.wait else task.record())
        return found

    async def get(self, caller: Caller, task_id: str) -> records.Task:
        return (await self._readable(caller, task_id)).record()

    async def wait(self, caller: Caller, task_id: str, timeout: float | None) -> records.Task:
        """The task once it has ended, or as it stands after `timeout`."""
        task = await self._readable(caller, task_id)
        if isinstance(task, TaskRun):
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await task.wait()
            permissions.require_read(self._resources, caller, task.heading, task.request)
        return task.record()

    async def cancel(self, caller: Caller, task_id: str) -> records.Task:
        task = await self._readable(caller, task_id)
        heading = task.heading
        if heading.submitted_by != caller.name:
            permissions.require(
                self._resources, caller, Action.RUN, heading.capability, heading.agent, task.request
            )
        if isinstance(task, TaskRun):
            if not (task.stop or task.concluding):
                which = {"task": heading.id, "agent": heading.agent}
                entry = audit.entry(caller.name, "task.cancelled", **which)
                self._resources.database.writer.write(*entry)
                task.request_stop(TaskState.CANCELLED, f"Cancelled by {caller.name}.")
            await (task.wait() if task.concluding else self._resources.database.writer.synced())
        return task.record()

    async def decide(
        self, caller: Caller, task_id: str, revision: int | None, reason: str = ""
    ) -> records.Task:
        """Approve that revision of a task's message; or, with none, deny the task."""
        task = await self._find(task_id)
        if not isinstance(task, TaskRun):
            permissions.require_read(self._resources, caller, task.heading, task.request)
            raise ConflictError(f"Task {task.heading.id} has already ended {task.heading.state}.")
        await approval.decide(task, caller, revision, reason)
        if permissions.may_read(self._resources, caller, task.heading, task.request):
            return task.record()
        # The call can be repeated while the task runs, and must be no way to watch it.
        return replace(
            task.record(), data={}, progress=None, events=[], artifacts=[], traceback=None
        )

    def withdraw_unstarted(self, user: str) -> None:
        for run in list(self._runs.values()):
            if run.heading.submitted_by == user and run.stored and run.line is None:
                run.request_stop(TaskState.CANCELLED, "Its submitter was removed.")

    async def watch(self, caller: Caller, call: calls.WatchTask) -> records.Update:
        update = await self._next_update(caller, call)
        await self._resources.right_of_way.give_way(sum(len(each.data) for each in update.output))
        return update

    async def _next_update(self, caller: Caller, call: calls.WatchTask) -> records.Update:
        task = self._being_read.pop(call.task_id, None) or await self._find(call.task_id)
        permissions.require_read(self._resources, caller, task.heading, task.request)
        if isinstance(task, TaskRun):
            update = await watch_running(task, call.cursor, call.max_output)
            # Again, since the role or the task's state may have changed during the wait.
            permissions.require_read(self._resources, caller, task.heading, task.request)
            if update:
                return update
            task = await task.wait()
        update = await watch_ended(self._resources.artifacts, task, call.cursor, call.max_output)
        if update.task is None:
            self._being_read[call.task_id] = task
            drop_oldest(self._being_read, _BEING_READ)
        return update

    async def send_input(self, caller: Caller, call: calls.SendInput) -> records.InputPosition:
        task = await self._find(call.task_id)
        if task.heading.submitted_by != caller.name:
            raise PermissionDeniedError("Only a task's submitter can send it input.")
        if task.consent and not task.consent.approval.interactive:
            raise PermissionDeniedError("The task was not put up for approval as interactive.")
        if isinstance(task, TaskRun) and not task.concluding:
            heading = task.heading
            permissions.require(
                self._resources, caller, Action.RUN, heading.capability, heading.agent, task.request
            )
            position = await task.operator_input.accept(call.after, call.messages)
            if task.moved:
                raise MovedError
            return position
        return records.InputPosition(call.after, call.after, closed=True)

    async def _readable(self, caller: Caller, task_id: str) -> TaskRun | StoredTask:
        task = await self._find(task_id)
        permissions.require_read(self._resources, caller, task.heading, task.request)
        return task

    async def _find(self, task_id: str) -> TaskRun | StoredTask:
        task_id = task_id.strip().lower()
        if (run := self._runs.get(task_id)) and run.stored:
            return run
        found = await self._resources.database.read(
            lambda connection: read_tasks(connection, schema.tasks.c.id == task_id)
        )
        if not found:
            raise NotFoundError(
                f"No task has the id {task_id!r:.80}. See `consortium tasks list`; "
                "a job's id goes to `consortium jobs`."
            )
        if found[0][0].heading.state.is_final:
            return found[0][0]
        if self._resources.node:
            raise MovedError
        # It was stored an instant ago, and its run is about to say so.
        return await self._find(task_id)
