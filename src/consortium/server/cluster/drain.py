"""Emptying a node before it is stopped. Its links are closed, and their agents dial the others."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING

from consortium.errors import ConflictError
from consortium.protocol import records
from consortium.server.access import audit
from consortium.server.store import statements
from consortium.support.futures import see_through

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

LINKS_A_SECOND = 200
_STEP_SECONDS = 0.1


class Drain:
    def __init__(self, node: "Node") -> None:
        self._begun = False
        self._node = node
        self._lanes = node.dispatcher.lanes

    @property
    def in_force(self) -> bool:
        """Not while the nodes that were to take its agents are gone, or drain as well."""
        return self._begun and self._has_a_taker

    @property
    def _has_a_taker(self) -> bool:
        members = self._node.follower.members.values()
        return any(row.id != self._node.id and not row.draining for row in members)

    async def perform(self, actor: str, timeout: float | None) -> records.Node:
        """Begin, and wait up to `timeout` for the last link to go."""
        node = self._node
        if not self._begun:
            await see_through(self._begin(actor))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while any(lane.link or lane.is_tied for lane in self._lanes.values()):
                    await asyncio.sleep(_STEP_SECONDS)
        await node.resources.database.writer.synced()
        await node.catch_up()
        record = node.follower.records()[list(node.follower.members).index(node.id)]
        # One whose link has dropped still has to come back for its task.
        record.agents = sum(bool(lane.link or lane.is_tied) for lane in self._lanes.values())
        return record

    async def _begin(self, actor: str) -> None:
        node = self._node
        await node.catch_up()
        if not self._has_a_taker:
            raise ConflictError(f"No node but {node.name} is left to take its agents.")
        await node.resources.database.writer.commit(
            (statements.DRAIN_NODE, {"where": node.id, "draining": True}),
            audit.entry(actor, "node.drained", node=node.name),
        )
        if not self._begun:
            self._begun = True
            node.vital(self._shed())

    async def _shed(self) -> None:
        while True:
            links = [lane.link for lane in self._lanes.values() if lane.link and not lane.is_tied]
            for link in links[: int(LINKS_A_SECOND * _STEP_SECONDS)] if self.in_force else ():
                link.close()
            await asyncio.sleep(_STEP_SECONDS)
