"""Which node holds each agent, and moving one from node to node with its unfinished tasks.

`agents.node` changes in three ways only: a node claims an agent that nobody holds, its holder
hands it on, or its holder is fenced.
"""

import asyncio
import math
import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any

from sqlalchemy import Connection, Row, exists, select

from consortium.errors import UnavailableError
from consortium.protocol.messages import Ending
from consortium.protocol.states import TaskState
from consortium.server.cluster import errands
from consortium.server.gateway.agent_link import make_way
from consortium.server.moved import MovedError
from consortium.server.store import statements
from consortium.server.store.schema import agents, tasks
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.recovery import Unfinished, recover
from consortium.server.tasks.stored import read_tasks
from consortium.support.signals import Signal

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

_AT_ONCE = 500
_POLL_SECONDS = 0.01
_CANNOT_MOVE = "The agent moved to another node while the task ran, and it is not resumable."


class Holding:
    def __init__(self, node: "Node") -> None:
        self.held: dict[str, float] = {}
        """Since when, on the monotonic clock."""
        self.orphans_due = asyncio.Event()
        """For the leader: there may be tasks of agents that no node holds."""
        self._node = node
        self._dispatcher = node.dispatcher
        self._resources = node.resources
        self._places: dict[str, int | None] = {}
        """Only the follower says: a second reader could put older news over its own, for good."""
        self._moving: dict[str, asyncio.Future[None]] = {}
        self._noticed: set[str] = set()
        self._wanted: dict[str, None] = {}
        self._more_wanted = Signal()

    def require(self, agent_id: str) -> None:
        if agent_id not in self.held:
            raise MovedError

    def notice(self, rows: Iterable[Row[Any]]) -> None:
        """Of agents whose rows have changed. Another node may have handed some to this one."""
        for row in rows:
            self._places[row.id] = row.node
            if row.node == self._node.id:
                self._noticed.add(row.id)
        for agent_id in self._noticed - self._moving.keys():
            self._noticed.remove(agent_id)
            self._want(agent_id)

    async def holder(self, agent_id: str) -> int:
        """The node that holds the agent, as far as is known. If none did, this one now does."""
        while agent_id not in self.held:
            place = self._places.get(agent_id)
            if place not in (None, self._node.id) and agent_id not in self._moving:
                assert place is not None
                return place
            self._want(agent_id)
            await asyncio.shield(self._moving[agent_id])
        return self._node.id

    async def adopt_orphans(self) -> None:
        """Their tasks must time out and expire, even if the agents never dial again."""
        busy = exists().where(tasks.c.agent_id == agents.c.id, tasks.c.finished_at.is_(None))
        query = select(agents.c.id).where(agents.c.node.is_(None), busy)
        for row in await self._resources.database.rows(query):
            self._want(row.id)

    # Coming.

    async def acquire(self, lane: Lane, instance: str, address: str) -> bool:
        """One try for an agent that has dialled this node. Raises if it should go elsewhere."""
        node, agent_id = self._node, lane.member.id
        if node.drain.in_force and not lane.is_tied:
            raise UnavailableError("This node is draining.")
        if (holder := await self.holder(agent_id)) == node.id:
            return True
        with suppress(MovedError):
            await node.peers.ask(holder, errands.HandOver(agent_id, node.id, instance, address))
        await node.catch_up()
        return False

    async def take_up_wanted(self) -> None:
        """Many at a time, since a dead node's agents all come at once."""
        database = self._resources.database
        while True:
            while not self._wanted:
                await self._more_wanted.wait()
            ids = list(islice(self._wanted, _AT_ONCE))
            for agent_id in ids:
                del self._wanted[agent_id]
                claim = {"where": agent_id, "holder": self._node.id, "now": time.time()}
                database.writer.write(statements.CLAIM_AGENT, claim)
            await database.writer.synced()
            rows, unfinished, job_rows = await database.read(partial(self._read, ids))
            self._node.shares.learn(job_rows)
            by_agent: defaultdict[str, list[Unfinished]] = defaultdict(list)
            for found in unfinished:
                by_agent[found[1].agent_id].append(found)
            for row in rows:
                if row.node == self._node.id:
                    self._node.vital(self._take_up(row, by_agent[row.id]))
            if elsewhere := [row.id for row in rows if row.node != self._node.id]:
                await self._node.catch_up()
                for agent_id in elsewhere:
                    self._moving.pop(agent_id).set_result(None)

    def _want(self, agent_id: str) -> None:
        if agent_id not in self.held and agent_id not in self._moving:
            self._moving[agent_id] = asyncio.get_running_loop().create_future()
            self._wanted[agent_id] = None
            self._more_wanted.notify()

    def _read(
        self, ids: list[str], connection: Connection
    ) -> tuple[Sequence[Row[Any]], Sequence[Unfinished], Sequence[Row[Any]]]:
        rows = connection.execute(select(agents).where(agents.c.id.in_(ids))).all()
        ours = [row.id for row in rows if row.node == self._node.id]
        found = read_tasks(connection, tasks.c.agent_id.in_(ours) & tasks.c.finished_at.is_(None))
        return rows, found, self._node.shares.read_unknown(connection, found)

    async def _take_up(self, row: Row[Any], unfinished: list[Unfinished]) -> None:
        roster, limits = self._resources.roster, self._resources.limits
        if row.revoked_at is None and row.id not in roster.by_id:
            await self._node.catch_up()
        grace = limits.restart_grace - self._time_away(row)
        if member := roster.by_id.get(row.id):
            lane = self._dispatcher.lane(member)
            lane.expect_within(grace)
        await recover(self._dispatcher, unfinished, "The task's node was lost while it ran")
        self.held[row.id] = time.monotonic()
        if member:
            lane.expect_within(grace)  # It could not link until now.
            roster.take_over(member, row, self._node.name)
        self._node.shares.obey({row.job_id for _, row in unfinished if row.job_id})
        if member and member.id not in roster.by_id:
            self._dispatcher.dismiss(member)
        self._moving.pop(row.id).set_result(None)

    def _time_away(self, row: Row[Any]) -> float:
        """Time with no node to dial does not count."""
        if row.last_seen is None:
            return math.inf
        return float(min(time.time() - row.last_seen, self._node.lease.good_for))

    # Going.

    async def hand_over(self, errand: errands.HandOver) -> None:
        agent_id = errand.agent_id
        while moving := self._moving.get(agent_id):
            await asyncio.shield(moving)
        self.require(agent_id)
        if lane := self._dispatcher.lanes.get(agent_id):
            await make_way(self._resources.roster, lane, errand.instance, errand.address)
            self.require(agent_id)
            lane.called_away_at = lane.called_away_at or time.monotonic()
            patience = self._resources.limits.return_wait
            if lane.is_tied and time.monotonic() < lane.called_away_at + patience:
                raise UnavailableError(f"It has a task that runs on the node {self._node.name}.")
        del self.held[agent_id]
        self._moving[agent_id] = gone = asyncio.get_running_loop().create_future()
        self._node.vital(self._let_go(agent_id, lane, errand.to))
        await asyncio.shield(gone)

    async def _let_go(self, agent_id: str, lane: Lane | None, to: int) -> None:
        writer = self._resources.database.writer
        await writer.synced()  # Tasks that were on their way to the disk.
        if lane:
            await self._empty(lane)
        writer.write(statements.HAND_OVER_AGENT, {"where": agent_id, "holder": to})
        await writer.synced()
        self._moving.pop(agent_id).set_result(None)

    async def _empty(self, lane: Lane) -> None:
        """Leave each task as a restart would, or see it to its end."""
        leaving = []
        for run in [self._dispatcher.runs[task_id] for task_id in lane.task_ids]:
            if run.is_tied and run.line and run.line.inbox.end:
                # Only its capability is left, which may be waiting for this very agent.
                run.request_stop(TaskState.INTERRUPTED, _CANNOT_MOVE)
            elif run.is_tied:
                run.abandon(TaskState.INTERRUPTED, _CANNOT_MOVE)
            elif not run.concluding and (run.line or not run.stop):
                leaving.append(self._dispatcher.let_go(run))
        for line in [line for line in lane.lines.values() if line.late]:
            line.end_here(Ending.INTERRUPTED, _CANNOT_MOVE, out_of_reach=True)
        await asyncio.gather(*leaving)
        while lane.task_ids or lane.lines:
            await asyncio.sleep(_POLL_SECONDS)
        lane.stop_clocks()
