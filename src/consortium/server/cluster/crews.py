"""The leader's view of jobs whose tasks run on any node. It reads and writes only rows."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import msgspec
from sqlalchemy import func, select

from consortium.errors import ConflictError
from consortium.protocol import calls
from consortium.protocol.jobs import JobState
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.jobs.run import JobRun
from consortium.server.jobs.share import SLICE, Awaited, paced
from consortium.server.store import statements
from consortium.server.store.schema import tasks
from consortium.server.tasks.stored import Consent

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

_ENDS_AT_ONCE = 5000


class ScatteredCrew:
    def __init__(self, node: "Node", job_id: str, released: int) -> None:
        self._node = node
        self._database = node.resources.database
        self._job_id = job_id
        self._released = released
        self._counts: Counter[TaskState] = Counter()
        self._awaited: list[Awaited] = []

    def start(self) -> None:
        self._node.holding.orphans_due.set()

    def release(self, batches: int, due: float) -> None:
        if batches > self._released:
            self._released = batches
            row = {"where": self._job_id, "released": batches, "released_at": due}
            self._database.writer.write(statements.RELEASE_JOB, row)

    def stop(self, state: JobState, reason: str) -> None:
        """The job's own row says so, which is what the nodes follow."""

    async def look(self) -> None:
        of_the_job = tasks.c.job_id == self._job_id
        counting = (
            select(tasks.c.state, func.count().label("tasks"))
            .where(of_the_job)
            .group_by(tasks.c.state)
        )
        counts = Counter(
            {TaskState(row.state): row.tasks for row in await self._database.rows(counting)}
        )
        awaited = []
        if counts[TaskState.AWAITING_APPROVAL]:
            query = select(tasks.c.id, tasks.c.agent, tasks.c.approval).order_by(tasks.c.id)
            waits = tasks.c.state == TaskState.AWAITING_APPROVAL.value
            query = query.where(of_the_job, waits, tasks.c.stopping.is_(None))
            async for row in paced(await self._database.rows(query)):
                consent = msgspec.msgpack.decode(row.approval, type=Consent)
                awaited.append(Awaited(row.id, row.agent, consent.approval))
        self._counts, self._awaited = counts, awaited

    def counts(self, ended: Counter[TaskState]) -> Counter[TaskState]:
        return self._counts.copy()

    def awaited(self) -> list[Awaited]:
        return self._awaited

    async def approve(self, caller: Caller, awaited: Sequence[Awaited]) -> None:
        async def approve_one(task: Awaited) -> None:
            # It may have ended, or been decided by another.
            with suppress(ConflictError):
                call = calls.ApproveTask(task.id, task.approval.revision)
                await self._node.router.perform(caller, call)

        for start in range(0, len(awaited), SLICE):
            await asyncio.gather(*map(approve_one, awaited[start : start + SLICE]))


async def count_ends(node: "Node", live: dict[str, JobRun]) -> bool:
    """Number the ends that the nodes have stored, and tell their jobs. True if there were any."""
    database = node.resources.database
    query = select(tasks.c.id, tasks.c.job_id, tasks.c.agent, tasks.c.state, tasks.c.finished_at)
    query = query.where(tasks.c.job_id.is_not(None), tasks.c.job_rank.is_(None))
    query = query.where(tasks.c.finished_at.is_not(None)).order_by(tasks.c.finished_at)
    rows = await database.rows(query.limit(_ENDS_AT_ONCE)) if live else []
    ends = [row for row in rows if row.job_id in live]
    for row in ends:
        live[row.job_id].rank(row.id)
    await database.writer.synced()
    async for row in paced(ends):
        live[row.job_id].count_end(row.agent, TaskState(row.state), row.finished_at)
    return bool(ends)
