"""One job's unfinished tasks on this server. Each waits until its batch is released."""

import asyncio
import heapq
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from typing import NamedTuple, TypeVar

from consortium.protocol.jobs import JobState
from consortium.protocol.records import Approval
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.jobs.stored import Plan
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.lane import REVOKED_BEFORE_START
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import StoredTask

SLICE = 200
"""Tasks handled in one turn of the event loop."""

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    for count, item in enumerate(list(items), 1):
        yield item
        if count % SLICE == 0:
            await asyncio.sleep(0)


class Awaited(NamedTuple):
    """A task that awaits approval."""

    id: str
    agent: str
    approval: Approval


class Share:
    tell_ending: Callable[[str], None] | None = None
    """Gets a task's id, within the commit that stores its end."""
    tell_ended: Callable[[StoredTask], None]

    def __init__(self, dispatcher: Dispatcher, plan: Plan) -> None:
        self.runs: dict[str, TaskRun] = {}
        self.batch_of = plan.batches()
        self._dispatcher = dispatcher
        self._gated: list[tuple[int, str]] = []
        """A heap of batch and task id."""
        self._released, self._due = 0, 0.0
        self._stop: tuple[JobState, str] | None = None
        self._pass_due = self._in_a_pass = False

    # What its tasks tell it.

    def adopt(self, run: TaskRun) -> None:
        heading = run.heading
        run.job, run.gated = self, heading.state is not TaskState.RUNNING
        self.runs[heading.id] = run
        heapq.heappush(self._gated, (self.batch_of[heading.agent], heading.id))

    def forget(self, run: TaskRun) -> None:
        del self.runs[run.heading.id]

    def on_ending(self, run: TaskRun) -> None:
        if self.tell_ending:
            self.tell_ending(run.heading.id)

    def on_ended(self, task: StoredTask) -> None:
        del self.runs[task.heading.id]
        self.tell_ended(task)

    # What its job tells it.

    def start(self) -> None:
        self._dispatcher.chore(self._hold_later_batches())
        self.obey()

    def release(self, batches: int, due: float) -> None:
        if batches > self._released:
            self._released, self._due = batches, due
            self.obey()

    def stop(self, state: JobState, reason: str) -> None:
        if self._stop != (state, reason):
            self._stop = state, reason
            self.obey()

    def obey(self) -> None:
        """One pass at a time, since a dead node's agents each bring a task and ask for one."""
        if not (self._pass_due or self._in_a_pass):
            self._dispatcher.chore(self._make_passes())
        self._pass_due = True

    async def look(self) -> None:
        """Its tasks are at hand."""

    def counts(self, ended: Counter[TaskState]) -> Counter[TaskState]:
        return Counter(run.heading.state for run in self.runs.values()) + ended

    def awaited(self) -> list[Awaited]:
        runs = self.runs.items()
        return [Awaited(key, run.heading.agent, it) for key, run in runs if (it := _awaited(run))]

    async def approve(self, caller: Caller, awaited: Sequence[Awaited]) -> None:
        async for task in paced(awaited):
            # It may have ended, or been decided by another, during an earlier slice.
            if (run := self.runs.get(task.id)) and _awaited(run) is task.approval:
                approval.give(run, caller)

    async def _make_passes(self) -> None:
        self._in_a_pass = True
        try:
            while self._pass_due:
                self._pass_due = False
                await (self._stop_tasks() if self._stop else self._release_due())
        finally:
            self._pass_due = self._in_a_pass = False

    async def _hold_later_batches(self) -> None:
        async for run in paced(self.runs.values()):
            if run.gated and self.batch_of[run.heading.agent]:
                run.wait_in(run.heading.state)

    async def _release_due(self) -> None:
        count = 0
        while self._gated and self._gated[0][0] < self._released and not self._stop:
            if (run := self.runs.get(heapq.heappop(self._gated)[1])) and run.gated:
                self._release(run)
                if (count := count + 1) % SLICE == 0:
                    await asyncio.sleep(0)

    def _release(self, run: TaskRun) -> None:
        resources, heading = self._dispatcher.resources, run.heading
        run.gated, run.released_at = False, self._due
        if run.stop or run.concluding:
            return
        if run.lane.member.id not in resources.roster.by_id:
            run.abandon(TaskState.EXPIRED, REVOKED_BEFORE_START)
        elif reason := permissions.lapsed(resources, heading, run.request):
            run.abandon(TaskState.DENIED, reason)
        else:
            run.wait_in(heading.state)

    async def _stop_tasks(self) -> None:
        """No more start. Only a cancel also stops those that run."""
        async for run in paced(self.runs.values()):
            assert self._stop
            state, reason = self._stop
            if state is JobState.CANCELLED:
                run.request_stop(TaskState.CANCELLED, reason)
            elif run.line is None and not run.stop:
                if state is JobState.DENIED and run.heading.state is TaskState.AWAITING_APPROVAL:
                    run.abandon(TaskState.DENIED, reason)
                else:
                    run.abandon(TaskState.EXPIRED, f"Not started. {reason}")


def _awaited(run: TaskRun) -> Approval | None:
    waits = run.heading.state is TaskState.AWAITING_APPROVAL and not (run.stop or run.concluding)
    if waits and run.consent and not run.consent.approval.approved_by:
        return run.consent.approval
    return None
