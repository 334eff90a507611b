"""This server as one node of a cluster: it joins, keeps up with the others' changes, and leaves."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from consortium.errors import NotFoundError, UnavailableError
from consortium.server.cluster import errands
from consortium.server.cluster.artifacts import SharedArtifacts
from consortium.server.cluster.common import Common
from consortium.server.cluster.crews import ScatteredCrew
from consortium.server.cluster.drain import Drain
from consortium.server.cluster.follower import Follower
from consortium.server.cluster.holding import Holding
from consortium.server.cluster.lease import NO_DATABASE, Lease
from consortium.server.cluster.peers import CHANGES, ENDS, Peers
from consortium.server.cluster.routing import Router
from consortium.server.cluster.shares import Shares
from consortium.server.orphans import sweep_spill_files
from consortium.server.retention import SWEEP_SECONDS
from consortium.server.store import statements
from consortium.server.store.writer import Statement
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.support.futures import abandon

POLL_SECONDS = 0.5
"""A wake-up may be lost, so the database is read this often without one."""
POLL_WITHOUT_BUS_SECONDS = 0.05
_LEASE_CHECK_SECONDS = 0.1
_SHARED_TABLES = {"agents", "jobs", "nodes", "shared", "users", "tokens", "roles", "approval_rules"}

T = TypeVar("T")

log = logging.getLogger("consortium.cluster")


class Node:
    id: int
    peers: Peers

    def __init__(
        self,
        dispatcher: Dispatcher,
        artifacts: SharedArtifacts,
        name: str,
        common: Common,
        on_user_removed: Callable[[str], None],
    ) -> None:
        self.artifacts, artifacts.node = artifacts, self
        self.dispatcher = dispatcher
        self.resources = resources = dispatcher.resources
        self.name = name
        self.common = common
        self.on_user_removed = on_user_removed
        self.lease = Lease(resources.database, resources.limits.lease)
        self.holding = Holding(self)
        self.shares = Shares(self)
        self.router = Router(self)
        self.drain = Drain(self)
        self.leading = asyncio.Event()
        self.keeping_uploads = asyncio.Event()
        self.woken = {CHANGES: asyncio.Event(), ENDS: asyncio.Event()}
        self.follower = Follower(self)
        self._ends_due = False

    async def join(self, bus_url: str | None, api_address: str) -> None:
        await self.lease.take(self.name, api_address, self.common.admit)
        self.id = self.lease.id
        self.peers = Peers(self.resources, self.id, bus_url, lambda topic: self.woken[topic].set())
        self.resources.database.writer.on_commit = self._on_commit
        self.vital(self.lease.keep())

    async def start(self, serve: Callable[[errands.Errand[Any]], Awaitable[Any]]) -> None:
        """`serve` does the errands of other nodes."""
        self.peers.serve = serve
        if self.peers.bus:
            self.vital(self.peers.bus.run())
        self.vital(self.lease.fence_the_silent(lambda: self.peers.wake(CHANGES)))
        for work in (
            self.follower.keep_up,
            self.holding.take_up_wanted,
            self.peers.pulse,
            self.artifacts.recount,
            self._sweep_spills,
        ):
            self.vital(work())
        await self.catch_up()
        self.vital(self.peers.read_mail())

    async def leave(self) -> None:
        """Once its tasks are suspended. The others then need not wait for its lease to end."""
        if not self.lease.lost.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(self.resources.limits.lease / 2):
                    await self.resources.database.writer.synced()
        await self.lease.give_up()

    async def unless_fenced(self, work: Coroutine[Any, Any, None]) -> None:
        working, lost = asyncio.create_task(work), asyncio.create_task(self.lease.lost.wait())
        try:
            await asyncio.wait([working, lost], return_when=asyncio.FIRST_COMPLETED)
            if not working.done():
                raise UnavailableError("The node was fenced off while it started.")
            working.result()
        finally:
            abandon(working, lost)

    def vital(self, work: Coroutine[Any, Any, None]) -> None:
        """Run in the background. If it fails, the node starts afresh rather than limp on."""

        async def guarded() -> None:
            try:
                await work
            except Exception:
                log.exception("The node has failed, and will join again")
                self.lease.lost.set()

        self.dispatcher.chore(guarded())

    async def _sweep_spills(self) -> None:
        """Retention runs on the leader alone, and cannot reach what a crash left on this disk."""
        while True:
            await sweep_spill_files(self.dispatcher)
            await asyncio.sleep(SWEEP_SECONDS)

    def require_lease(self) -> None:
        """Without it, what this node knows may be stale, a revocation included."""
        if not self.lease.is_good:
            raise UnavailableError(NO_DATABASE)

    # The other nodes.

    async def leader(self) -> int:
        if (oldest := min(self.follower.members, default=self.id)) == self.id:
            await self.leading.wait()
        return oldest

    async def keeper_of_uploads(self) -> int:
        """The leader too, but only once it has read the open ones back from the bucket."""
        if (leader := await self.leader()) == self.id:
            await self.keeping_uploads.wait()
        return leader

    async def ask_leader(self, errand: errands.Errand[T]) -> T:
        self.require_lease()
        return await self.router.send(errand, self.leader)

    def named(self, name: str) -> int:
        if ids := [row.id for row in self.follower.members.values() if row.name == name]:
            return int(max(ids))
        raise NotFoundError(f"No node is named {name!r:.80}. See `consortium nodes list`.")

    async def catch_up(self) -> None:
        """Wait until all that has been committed so far is in force here."""
        await self.follower.catch_up()

    async def announce(self) -> None:
        """Wait until every node has read what this one has committed."""
        await self.catch_up()  # One that has only just joined must hear too.
        await self.peers.ask_all(errands.CatchUp())

    def crew(self, job_id: str, released: int) -> ScatteredCrew:
        return ScatteredCrew(self, job_id, released)

    def tell_leader_of_ends(self) -> None:
        def tell() -> None:
            self._ends_due = False
            self.peers.wake(ENDS, min(self.follower.members, default=self.id))

        if not self._ends_due:
            self._ends_due = True
            asyncio.get_running_loop().call_soon(tell)

    async def until_woken(self, topic: str) -> None:
        patience = POLL_SECONDS if self.peers.all_on_bus else POLL_WITHOUT_BUS_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self.woken[topic].wait()
        self.woken[topic].clear()

    def _on_commit(self, committed: set[Statement]) -> None:
        if any(s.table in _SHARED_TABLES and s is not statements.COUNT_LAUNCH for s in committed):
            self.peers.wake(CHANGES)

    async def watch_lease(self, *drop_connections: Callable[[], None]) -> None:
        """Without the database, agents and clients are sent off to try the other nodes."""
        grace = self.resources.limits.restart_grace
        while True:
            while self.lease.is_good:
                await asyncio.sleep(_LEASE_CHECK_SECONDS)
            if self.lease.lost.is_set():
                return
            log.error("The lease has run out. %s", NO_DATABASE)
            expected = [lane for lane in self.dispatcher.lanes.values() if lane.is_expected]
            for drop in drop_connections:
                drop()
            while not self.lease.is_good:
                for lane in expected:
                    lane.expect_within(grace + POLL_SECONDS)
                await asyncio.sleep(POLL_SECONDS)
            log.info("The lease is good again.")
