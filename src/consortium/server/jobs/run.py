"""One unfinished job: it lets its tasks go batch by batch, and counts their ends.

Where a rollout stands is never stored. It follows from the tasks' own rows, so no crash can
leave the two at odds.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from typing import TypeVar

from consortium.protocol.jobs import JobState, JobSummary
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.jobs import batches
from consortium.server.jobs.stored import JobHeading, Plan
from consortium.server.store import statements
from consortium.server.store.times import moment_or_none
from consortium.server.tasks import permissions
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import StoredTask, pack
from consortium.support.signals import Signal, deadline_after

SLICE = 200
"""Tasks handled in one turn of the event loop."""
_SMALL_RESULT = 2048
_LINGER_SECONDS = 2.0
"""An ended job stays in memory this long, for the watchers that are a page behind."""

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    for count, item in enumerate(list(items), 1):
        yield item
        if count % SLICE == 0:
            await asyncio.sleep(0)


class JobRun:
    def __init__(self, dispatcher: Dispatcher, heading: JobHeading, plan: Plan) -> None:
        self.heading = heading
        self.plan = plan
        self.runs: dict[str, TaskRun] = {}
        """Its unfinished tasks, by agent."""
        self.ended = 0
        self.small_results: dict[int, StoredTask] = {}
        """By rank. Each is smaller than the run that it replaces, and spares a query."""
        self.changed = Signal()
        self.approvals_given: set[tuple[str, str]] = set()
        """Who approved which message, so that a repeated call is no error."""
        self._dispatcher = dispatcher
        self._resources = dispatcher.resources
        numbers = batches.batch_numbers(plan.rollout, heading.total)
        self.batch_of = dict(zip(plan.agents, numbers, strict=True))
        self._batches: list[dict[str, TaskRun]] = [{} for _ in range(numbers[-1] + 1)]
        self._batch_ends = [heading.created_at] * len(self._batches)
        self._allowed = batches.failures_allowed(plan.rollout, heading.total)
        self._outcomes: Counter[TaskState] = Counter()
        self._ranked = 0
        self._paused_until: float | None = None
        self._can_go_on = Signal()

    @property
    def stopped(self) -> bool:
        return self.heading.state is not JobState.RUNNING

    def summary(self) -> JobSummary:
        summary = self.heading.summary()
        if summary.finished_at is None:
            summary.counts = counts = Counter(run.heading.state for run in self.runs.values())
            counts.update(self._outcomes)
            waits = counts[TaskState.AWAITING_APPROVAL] and not self.stopped
            summary.state = JobState.AWAITING_APPROVAL if waits else JobState.RUNNING
            summary.paused_until = moment_or_none(self._paused_until)
        return summary

    # What its tasks tell it.

    def adopt(self, run: TaskRun) -> None:
        agent = run.heading.agent
        run.job, run.gated = self, run.heading.state is not TaskState.RUNNING
        self.runs[agent] = self._batches[self.batch_of[agent]][agent] = run

    def on_ending(self, run: TaskRun) -> None:
        """Numbers the end in the commit that stores it, so that a cursor outlasts a restart."""
        self._ranked += 1
        row = {"where": run.heading.id, "job_rank": self._ranked}
        self._resources.database.writer.write(statements.RANK_TASK, row)

    def on_ended(self, task: StoredTask) -> None:
        heading, result = task.heading, task.result
        batch = self._batches[self.batch_of[heading.agent]]
        del self.runs[heading.agent], batch[heading.agent]
        self.count_end(heading.agent, heading.state, heading.finished_at or 0)
        size = len(result.data) + len(result.message) + len(self.plan.request.arguments)
        size += sum(len(stream.text) for stream in result.output.values())
        if size <= _SMALL_RESULT and not (task.events or task.artifacts or result.traceback):
            self.small_results[self.ended] = task
        if not batch:
            self._can_go_on.notify()
        self.changed.notify()

    def count_end(self, agent: str, state: TaskState, finished_at: float) -> None:
        """Call in the order of the ends."""
        self.ended += 1
        self._ranked = max(self._ranked, self.ended)
        self._outcomes[state] += 1
        batch = self.batch_of[agent]
        self._batch_ends[batch] = max(self._batch_ends[batch], finished_at)
        if state is TaskState.SUCCEEDED or self.stopped or self.ended == self.heading.total:
            return
        failed = self.ended - self._outcomes[TaskState.SUCCEEDED]
        if self.plan.rollout.canary and batch == 0:
            self.stop(JobState.FAILED, f"The canary {agent} ended {state}.")
        elif failed > self._allowed:
            limit = self.plan.rollout.max_fail
            share = f"{failed:,} of {self.heading.total:,} hosts"
            self.stop(JobState.FAILED, f"{share} failed, which is over the limit of {limit}.")

    # Rolling out.

    def start(self) -> None:
        if self.stopped:
            self._dispatcher.chore(self._stop_tasks())
        self._dispatcher.chore(self._roll_out())

    def stop(self, state: JobState, reason: str) -> None:
        """Start no more hosts. Only a cancel also stops those that run."""
        heading = self.heading
        heading.state, heading.message = state, reason
        self._store("job.stopped")
        self._can_go_on.notify()
        self._dispatcher.chore(self._stop_tasks())

    async def _stop_tasks(self) -> None:
        async for run in paced(self.runs.values()):
            state, reason = self.heading.state, self.heading.message
            if state is JobState.CANCELLED:
                run.request_stop(TaskState.CANCELLED, reason)
            elif run.line is None and not run.stop:
                if state is JobState.DENIED and run.heading.state is TaskState.AWAITING_APPROVAL:
                    run.abandon(TaskState.DENIED, reason)
                else:
                    run.abandon(TaskState.EXPIRED, f"Not started. {reason}")

    async def _roll_out(self) -> None:
        async for run in paced(run for batch in self._batches[1:] for run in batch.values()):
            if run.gated:
                run.wait_in(run.heading.state)
        last_end = self.heading.created_at
        for number, batch in enumerate(self._batches):
            due = last_end + (self.plan.rollout.pause if number else 0)
            await self._pause(due, batch)
            async for run in paced(batch.values()):
                if run.gated and not self.stopped:
                    self._release(run, due)
            while batch:
                await self._can_go_on.wait()
            last_end = max(last_end, self._batch_ends[number])
        await self._finish()

    async def _pause(self, until: float, batch: dict[str, TaskRun]) -> None:
        if (left := min(until - time.time(), self.plan.rollout.pause)) > 0:
            self._paused_until, deadline = until, deadline_after(left)
            self.changed.notify()
            with suppress(TimeoutError):
                while batch and not self.stopped:
                    await self._can_go_on.wait(deadline)
            self._paused_until = None

    def _release(self, run: TaskRun, due: float) -> None:
        resources, heading = self._resources, run.heading
        run.gated, run.released_at = False, due
        if run.stop or run.concluding:
            return
        if run.lane.member.id not in resources.roster.by_id:
            run.abandon(TaskState.EXPIRED, "The agent was revoked before the task started.")
        elif reason := permissions.lapsed(resources, heading, run.request):
            run.abandon(TaskState.DENIED, reason)
        else:
            run.wait_in(heading.state)

    async def _finish(self) -> None:
        heading, finished_at = self.heading, time.time()
        if self._outcomes[TaskState.SUCCEEDED] == heading.total:
            heading.state, heading.message = JobState.SUCCEEDED, ""
        elif not self.stopped:
            heading.state = JobState.FAILED
        heading.counts = pack(self._outcomes)
        self._store("job.ended", finished_at)
        await self._resources.database.writer.synced()
        heading.finished_at = finished_at
        self.changed.notify()
        loop = asyncio.get_running_loop()
        loop.call_later(_LINGER_SECONDS, self._dispatcher.jobs.pop, heading.id)

    def _store(self, action: str, finished_at: float | None = None) -> None:
        heading, writer = self.heading, self._resources.database.writer
        told = {"state": heading.state.value, "message": heading.message}
        row = {"where": heading.id, "finished_at": finished_at, "counts": heading.counts}
        writer.write(statements.UPDATE_JOB, row | told)
        writer.write(*audit.entry(audit.SERVER, action, job=heading.id, **told))
