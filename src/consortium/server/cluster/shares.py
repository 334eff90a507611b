"""This node's share of each unfinished job. It follows the orders in the job's row."""

import asyncio
import time
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any, cast

from sqlalchemy import Connection, Row, select

from consortium.protocol.jobs import JobState
from consortium.server.jobs.share import SLICE, Share
from consortium.server.jobs.stored import job_of
from consortium.server.store.schema import agents, jobs, tasks
from consortium.server.tasks.recovery import Unfinished, recover
from consortium.server.tasks.stored import read_tasks

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

ORDERS = select(jobs.c.id, jobs.c.state, jobs.c.message, jobs.c.released, jobs.c.released_at).where(
    jobs.c.finished_at.is_(None)
)


class Shares:
    def __init__(self, node: "Node") -> None:
        self.all = cast(dict[str, Share], node.dispatcher.jobs)
        self._node = node
        self._picked_up: set[str] = set()

    def read_unknown(
        self, connection: Connection, found: Sequence[Unfinished]
    ) -> Sequence[Row[Any]]:
        """For `learn`. A job's row names all its agents, too many to read again for each."""
        ids = {row.job_id for _, row in found if row.job_id and row.job_id not in self.all}
        return connection.execute(select(jobs).where(jobs.c.id.in_(ids))).all() if ids else []

    def learn(self, job_rows: Iterable[Row[Any]]) -> None:
        for row in job_rows:
            if row.id not in self.all:
                self.all[row.id] = share = Share(self._node.dispatcher, job_of(row).plan)
                share.tell_ended = lambda _: self._node.tell_leader_of_ends()
                _order(share, row)

    def obey(self, job_ids: Iterable[str]) -> None:
        """For tasks that have joined since the orders came."""
        for share in filter(None, map(self.all.get, job_ids)):
            share.obey()

    async def follow(self, orders: Sequence[Row[Any]], known_before: Collection[str]) -> None:
        """`known_before` has the shares from before `orders` were read: others may be newer."""
        unfinished = {row.id for row in orders}
        for job_id in set(known_before) - unfinished:
            del self.all[job_id]
        self._picked_up &= unfinished
        for row in orders:
            if share := self.all.get(row.id):
                _order(share, row)
        if new := unfinished - self._picked_up:
            await self._pick_up(new)

    async def _pick_up(self, job_ids: set[str]) -> None:
        """The leader stores a job's tasks, and each agent's holder finds them here."""
        node, started = self._node, time.monotonic()
        shares = filter(None, map(self.all.get, job_ids))
        have = {task_id for share in shares for task_id in share.runs}

        def read(connection: Connection) -> tuple[Sequence[Unfinished], Sequence[Row[Any]]]:
            ours = select(agents.c.id).where(
                agents.c.id == tasks.c.agent_id, agents.c.node == node.id
            )
            wanted = tasks.c.job_id.in_(job_ids) & tasks.c.finished_at.is_(None) & ours.exists()
            found = read_tasks(connection, wanted, bare=True)
            return found, self.read_unknown(connection, found)

        found, job_rows = await node.resources.database.read(read)
        self.learn(job_rows)
        self._picked_up |= job_ids
        for start in range(0, len(found), SLICE):
            new = []
            for task, row in found[start : start + SLICE]:
                if node.holding.held.get(row.agent_id, started) >= started:
                    # The agent is on the move, and may bring the task with it. Look again.
                    self._picked_up.discard(row.job_id)
                elif row.id not in have:
                    new.append((task, row))
            await recover(node.dispatcher, new)
            self.obey({row.job_id for _, row in new})
            await asyncio.sleep(0)


def _order(share: Share, row: Row[Any]) -> None:
    if row.state != JobState.RUNNING:
        share.stop(JobState(row.state), row.message)
    share.release(row.released, row.released_at)
