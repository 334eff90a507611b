"""Keeps a node's memory in step with what the others commit: one snapshot in each round."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from sqlalchemy import BigInteger, Connection, Row, Text, cast, func, select

from consortium.protocol import records
from consortium.server.access.directory import DirectoryRows, read_directory
from consortium.server.cluster.common import DIRECTORY
from consortium.server.cluster.peers import CHANGES
from consortium.server.cluster.shares import ORDERS
from consortium.server.store.schema import agents, nodes, shared
from consortium.server.store.times import moment
from consortium.support.signals import Signal

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

_OLDEST_OPEN_TRANSACTION = select(
    cast(cast(func.pg_snapshot_xmin(func.pg_current_snapshot()), Text), BigInteger)
)


@dataclass
class _Picture:
    nodes: Sequence[Row[Any]]
    shared: Sequence[Row[Any]]
    directory: DirectoryRows | None
    agents: Sequence[Row[Any]]
    """Those that have changed."""
    orders: Sequence[Any]
    horizon: int
    """Every transaction before this one is in the picture."""


class Follower:
    def __init__(self, node: "Node") -> None:
        self.members: dict[int, Row[Any]] = {}
        """The nodes, oldest first."""
        self.is_oldest = asyncio.Event()
        """From here on, what only the leader changes is newer in memory than in any snapshot."""
        self._node = node
        self._resources = node.resources
        self._horizon = self._directory_version = -1
        self._rounds_begun = self._rounds_done = 0
        self._round_done = Signal()

    def records(self) -> list[records.Node]:
        linked = Counter(m.node for m in self._resources.roster.by_id.values() if m.online)
        return [
            records.Node(
                name=row.name,
                api_address=row.api_address,
                version=row.version,
                started_at=moment(row.started_at),
                leader=place == 0,
                draining=row.draining,
                agents=linked[row.name],
            )
            for place, row in enumerate(self.members.values())
        ]

    async def catch_up(self) -> None:
        wanted = self._rounds_begun + 1
        self._node.woken[CHANGES].set()
        while self._rounds_done < wanted:
            await self._round_done.wait()

    async def keep_up(self) -> None:
        node = self._node
        while True:
            await node.until_woken(CHANGES)
            self._rounds_begun += 1
            shares = list(node.shares.all)
            picture = await self._resources.database.read(self._read)
            if node.id not in {row.id for row in picture.nodes}:
                return node.lease.lost.set()
            self._take_in(picture)
            await node.shares.follow(picture.orders, shares)
            self._rounds_done += 1
            self._round_done.notify()

    def _read(self, connection: Connection) -> _Picture:
        horizon = connection.execute(_OLDEST_OPEN_TRANSACTION).scalar_one()
        values = connection.execute(select(shared)).all()
        stale = _directory_version(values) != self._directory_version
        changed = select(agents).where(agents.c.changed >= self._horizon)
        return _Picture(
            nodes=connection.execute(select(nodes).order_by(nodes.c.id)).all(),
            shared=values,
            directory=read_directory(connection) if stale and not self.is_oldest.is_set() else None,
            agents=connection.execute(changed).all(),
            orders=connection.execute(ORDERS).all(),
            horizon=horizon,
        )

    def _take_in(self, picture: _Picture) -> None:
        node = self._node
        before, self.members = self.members, {row.id: row for row in picture.nodes}
        if before.keys() != self.members.keys():
            node.peers.update({row.id: row.token for row in picture.nodes})
            node.holding.orphans_due.set()
        follows = not self.is_oldest.is_set()
        if follows:
            node.common.absorb(picture.shared)
        if picture.directory:
            for name in self._resources.directory.absorb(picture.directory):
                node.on_user_removed(name)
            self._directory_version = _directory_version(picture.shared)
        self._take_in_agents(picture.agents, follows=follows)
        self._horizon = picture.horizon
        node.artifacts.forget_records()
        if picture.nodes[0].id == node.id:
            self.is_oldest.set()

    def _take_in_agents(self, rows: Sequence[Row[Any]], *, follows: bool) -> None:
        node, roster = self._node, self._resources.roster
        # Revocations first, since a replacement takes the name of the agent that it replaces.
        for row in sorted(rows, key=lambda row: row.revoked_at is None):
            member = roster.by_id.get(row.id)
            if follows and row.revoked_at is None:
                member = roster.absorb_enrolment(row)
            elif follows and member:
                node.dispatcher.dismiss(member)
            if member and row.id not in node.holding.held:
                holder = self.members.get(row.node)
                roster.absorb_link(member, row, holder.name if holder else None)
        node.holding.notice(rows)


def _directory_version(rows: Sequence[Row[Any]]) -> int:
    return next((row.version for row in rows if row.name == DIRECTORY), 0)
