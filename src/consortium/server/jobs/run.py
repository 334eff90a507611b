"""One unfinished job: it releases its tasks batch by batch, and counts their ends.

Where a rollout stands follows from the tasks' own rows, so no crash can leave the two at odds.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Protocol

from consortium.protocol.jobs import JobState, JobSummary
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.jobs import batches
from consortium.server.jobs.share import Awaited, Share
from consortium.server.jobs.stored import JobHeading, Plan
from consortium.server.store import statements
from consortium.server.store.times import moment_or_none
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.stored import StoredTask, pack
from consortium.support.signals import Signal, deadline_after

_SMALL_RESULT = 2048
_LINGER_SECONDS = 2.0
"""An ended job stays in memory this long, for the watchers that are a page behind."""


class Crew(Protocol):
    """A job's unfinished tasks: on a lone server a `Share`, and in a cluster every node's."""

    def start(self) -> None: ...
    def release(self, batches: int, due: float) -> None: ...
    def stop(self, state: JobState, reason: str) -> None: ...
    async def look(self) -> None:
        """Bring `counts` and `awaited` up to date."""

    def counts(self, ended: Counter[TaskState]) -> Counter[TaskState]: ...
    def awaited(self) -> list[Awaited]: ...
    async def approve(self, caller: Caller, awaited: Sequence[Awaited]) -> None: ...


class JobRun:
    def __init__(self, dispatcher: Dispatcher, heading: JobHeading, plan: Plan, crew: Crew) -> None:
        self.heading = heading
        self.plan = plan
        self.crew = crew
        self.ended = 0
        self.small_results: dict[int, StoredTask] = {}
        """By rank. Each is smaller than the run that it replaces, and spares a query."""
        self.changed = Signal()
        self.approvals_given: set[tuple[str, str]] = set()
        """Who approved which message, so that a repeated call is no error."""
        self._dispatcher = dispatcher
        self._writer = dispatcher.resources.database.writer
        self._batch_of = plan.batches()
        self._unended = Counter(self._batch_of.values())
        self._batch_ends = [heading.created_at] * len(self._unended)
        self._allowed = batches.failures_allowed(plan.rollout, heading.total)
        self._outcomes: Counter[TaskState] = Counter()
        self._ranked = 0
        self._paused_until: float | None = None
        self._can_go_on = Signal()
        if isinstance(crew, Share):
            crew.tell_ending, crew.tell_ended = self.rank, self._on_ended

    @property
    def stopped(self) -> bool:
        return self.heading.state is not JobState.RUNNING

    def summary(self) -> JobSummary:
        """As of the crew's last `look`."""
        summary = self.heading.summary()
        if summary.finished_at is None:
            summary.counts = counts = self.crew.counts(self._outcomes)
            waits = counts[TaskState.AWAITING_APPROVAL] and not self.stopped
            summary.state = JobState.AWAITING_APPROVAL if waits else JobState.RUNNING
            summary.paused_until = moment_or_none(self._paused_until)
        return summary

    # Its tasks' ends.

    def rank(self, task_id: str) -> None:
        """Numbers an end, so that a cursor outlasts a restart. Count it once that is stored."""
        self._ranked += 1
        self._writer.write(statements.RANK_TASK, {"where": task_id, "job_rank": self._ranked})

    def count_end(self, agent: str, state: TaskState, finished_at: float) -> None:
        """Call in the order of the ends."""
        self.ended += 1
        self._ranked = max(self._ranked, self.ended)
        self._outcomes[state] += 1
        batch = self._batch_of[agent]
        self._batch_ends[batch] = max(self._batch_ends[batch], finished_at)
        self._unended[batch] -= 1
        if not self._unended[batch]:
            self._can_go_on.notify()
        self.changed.notify()
        if state is TaskState.SUCCEEDED or self.stopped or self.ended == self.heading.total:
            return
        failed = self.ended - self._outcomes[TaskState.SUCCEEDED]
        if self.plan.rollout.canary and batch == 0:
            self.stop(JobState.FAILED, f"The canary {agent} ended {state}.")
        elif failed > self._allowed:
            limit = self.plan.rollout.max_fail
            share = f"{failed:,} of {self.heading.total:,} hosts"
            self.stop(JobState.FAILED, f"{share} failed, which is over the limit of {limit}.")

    def _on_ended(self, task: StoredTask) -> None:
        heading, result = task.heading, task.result
        self.count_end(heading.agent, heading.state, heading.finished_at or 0)
        size = len(result.data) + len(result.message) + len(self.plan.request.arguments)
        size += sum(len(stream.text) for stream in result.output.values())
        if size <= _SMALL_RESULT and not (task.events or task.artifacts or result.traceback):
            self.small_results[self.ended] = task

    # Rolling out.

    def start(self, on_forgotten: Callable[[str], None]) -> None:
        if self.stopped:
            self.crew.stop(self.heading.state, self.heading.message)
        self.crew.start()
        self._dispatcher.chore(self._roll_out(on_forgotten))

    def stop(self, state: JobState, reason: str) -> None:
        heading = self.heading
        heading.state, heading.message = state, reason
        self._store("job.stopped")
        self._can_go_on.notify()
        self.crew.stop(state, reason)

    async def _roll_out(self, on_forgotten: Callable[[str], None]) -> None:
        last_end = self.heading.created_at
        for number in range(len(self._batch_ends)):
            due = last_end + (self.plan.rollout.pause if number else 0)
            await self._pause(due, number)
            if not self.stopped:
                self.crew.release(number + 1, due)
            while self._unended[number]:
                await self._can_go_on.wait()
            last_end = max(last_end, self._batch_ends[number])
        await self._finish()
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, on_forgotten, self.heading.id)

    async def _pause(self, until: float, batch: int) -> None:
        if (left := min(until - time.time(), self.plan.rollout.pause)) > 0:
            self._paused_until, deadline = until, deadline_after(left)
            self.changed.notify()
            with suppress(TimeoutError):
                while self._unended[batch] and not self.stopped:
                    await self._can_go_on.wait(deadline)
            self._paused_until = None

    async def _finish(self) -> None:
        heading, finished_at = self.heading, time.time()
        if self._outcomes[TaskState.SUCCEEDED] == heading.total:
            heading.state, heading.message = JobState.SUCCEEDED, ""
        elif not self.stopped:
            heading.state = JobState.FAILED
        heading.counts = pack(self._outcomes)
        self._store("job.ended", finished_at)
        await self._writer.synced()
        heading.finished_at = finished_at
        self.changed.notify()

    def _store(self, action: str, finished_at: float | None = None) -> None:
        heading, writer = self.heading, self._writer
        told = {"state": heading.state.value, "message": heading.message}
        row = {"where": heading.id, "finished_at": finished_at, "counts": heading.counts}
        writer.write(statements.UPDATE_JOB, row | told)
        writer.write(*audit.entry(audit.SERVER, action, job=heading.id, **told))
