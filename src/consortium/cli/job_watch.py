"""Sees a job to its end by pages of ended tasks, with no call for each."""

import os
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import click

from consortium.cli.folding import Folds, hosts_by_state, line_count, some_names
from consortium.cli.results import tally
from consortium.cli.tables import local_time
from consortium.client import AsyncClient, Job, JobState, JobSummary, Output, Task, Update
from consortium.protocol.records import Cursor
from consortium.support.command_line import notice
from consortium.support.display import printable

if TYPE_CHECKING:
    from consortium.cli.watch import OnUpdate

SCREENFUL = 40
"""Results of up to this many lines are still in sight at the end, and are not repeated."""
_COUNT_SECONDS = 0.5
_STREAMS = ("stdout", "stderr")


class JobWatch:
    def __init__(self, client: AsyncClient, job: Job) -> None:
        self.job = job
        self.latest: JobSummary = job
        self.folds = Folds()
        self.on_counts: Callable[[str], Awaitable[None] | None] | None = None
        """Gets the count by state, as a line, whenever it may have changed."""
        self._client = client
        self._ended: list[Task] = []
        self._lines = 0

    def announce(self, *, always: bool) -> None:
        job, rollout = self.job, self.job.rollout
        if job.skipped:
            notice(f"Skipped {len(job.skipped):,} offline or revoked: {', '.join(job.skipped)}")
        if job.approvals:
            self._ask_for_approval()
        elif always or rollout.batch or rollout.canary or (os.isatty(2) and job.total > 1):
            notice(f"Job {job.id} on {some_names(job.agents)}")

    async def to_end(self, on_update: "OnUpdate | None", *, output: bool) -> list[Task]:
        """The ended tasks in rollout order, without their output."""
        every = _COUNT_SECONDS if self.on_counts else None
        async for update in self._client.watch_job(self.job.id, every=every):
            waits = update.job.state is JobState.AWAITING_APPROVAL
            if waits and self.latest.state is not JobState.AWAITING_APPROVAL:
                self._ask_for_approval()
            self.latest = update.job
            for task in update.ended:
                self.folds.add(task)
                if self._lines <= SCREENFUL:
                    self._lines += line_count(task)
                if on_update:
                    await self._replay(task, on_update, output)
                for name in _STREAMS:
                    task.data.pop(name, None)
                self._ended.append(task)
            if self.on_counts and (pending := self.on_counts(count_line(update.job))):
                await pending
        return sorted(self._ended, key=lambda task: task.id)

    def print_summary(self, *, folded: bool) -> None:
        job, lines = self.job, []
        several = folded and job.total > 1
        if several:
            lines = self.folds.lines() if self._lines > SCREENFUL else hosts_by_state(self._ended)
        if self.latest.message:
            lines.append(f"Stopped: {printable(self.latest.message)}")
        # Input is not kept, so a job that took some cannot be retried.
        if (
            several
            and self.latest.state is JobState.FAILED
            and not job.arguments.get("interactive")
        ):
            lines.append(f"To retry those that did not succeed: consortium jobs retry {job.id}")
        if lines:
            click.echo("\n".join(lines), err=True)

    def _ask_for_approval(self) -> None:
        notice(f"Job {self.job.id} awaits approval: consortium jobs approve {self.job.id}")

    async def _replay(self, task: Task, on_update: "OnUpdate", output: bool) -> None:
        if output and any(artifact.name in _STREAMS for artifact in task.artifacts):
            # The record holds only the start of this output, or a lossy copy.
            async for update in self._client.watch(task.id):
                if pending := on_update(task, update):
                    await pending
            return
        texts = {name: task.data.get(name) for name in _STREAMS if output}
        streams = [Output(name, t.encode()) for name, t in texts.items() if isinstance(t, str)]
        cursor = Cursor(len(task.events), progress=task.progress, state=task.state)
        for stream in streams:
            setattr(cursor, stream.stream, len(stream.data))
        if pending := on_update(task, Update(task.events, streams, task.artifacts, cursor, task)):
            await pending


def count_line(job: JobSummary) -> str:
    line = tally(job.counts)
    return f"{line}; paused until {local_time(job.paused_until)}" if job.paused_until else line
