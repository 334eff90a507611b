"""A run on a cluster: the same work and checks, while nodes and their services fail."""

import asyncio
import itertools
import random
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from consortium.client import AsyncClient
from soak.cluster_rig import LEASE_SECONDS, NODES, ClusterRig
from soak.findings import Check
from soak.rig import until_ready
from soak.run import Fault, Run, Size
from tests.cluster import Node
from tests.processes import AgentProcess

RECOVERY_SECONDS = 15
_PAST_THE_LEASE = 1.5 * LEASE_SECONDS
_BUS_OUTAGE_SECONDS = 3
_TRICKLE_SECONDS = 0.05
_KNOCK_SECONDS = 0.5


class ClusterRun(Run):
    """The kinds of each fault, and its victims, take turns, so that a short run meets them all."""

    checks = tuple(Check)

    def __init__(self, rig: ClusterRig, size: Size, seed: int) -> None:
        super().__init__(rig, size, seed)
        self._cluster = rig.fleet
        self._recoveries: defaultdict[str, list[float]] = defaultdict(list)
        self._hit_the_leader = itertools.cycle([True, False])

    def _server_faults(self) -> list[tuple[Fault, int]]:
        size = self._size
        return [
            (self._kill_node, size.server_kills),
            (self._freeze_node, size.freezes),
            (self._restart_bus, size.bus_restarts),
            (self._restart_database, size.database_restarts),
        ]

    def _figures(self) -> list[str]:
        lines = [
            f"working again after {fault}: median {statistics.median(times):.1f} s, "
            f"slowest {max(times):.1f} s, of {len(times)}"
            for fault, times in self._recoveries.items()
        ]
        refused = len(self._workload.book.refused)
        return [*super()._figures(), *lines, f"submits refused for want of a database: {refused}"]

    async def _kill_node(self, _: random.Random) -> None:
        """Two in three stay dead until the others have their agents. The third starts at once."""
        rig = self._rig
        at_once = self._count("node kills") % 3 == 1
        node, agents = await self._victim()
        with rig.moving():
            async with self._trickle():
                node.kill()
                if at_once:
                    node.start(wait=False)
                    await self._time_recovery("a kill and restart", node.name, agents)
                else:
                    rig.left_dead.add(node)
                    await self._time_recovery("a kill", node.name, agents)
                    node.start(wait=False)
                    rig.left_dead.remove(node)
                await until_ready(node)

    async def _freeze_node(self, _: random.Random) -> None:
        self._count("node freezes")
        node, agents = await self._victim()
        with self._rig.moving():
            async with self._trickle():
                node.freeze()
                recovery = self._time_recovery("a freeze", node.name, agents)
                await asyncio.gather(recovery, asyncio.sleep(_PAST_THE_LEASE))
                node.thaw()
                await until_ready(node)

    async def _restart_bus(self, _: random.Random) -> None:
        nats = self._cluster.nats
        async with self._trickle():
            await asyncio.to_thread(nats.stop if self._count("NATS restarts") % 2 else nats.kill)
            await asyncio.sleep(_BUS_OUTAGE_SECONDS)
            await asyncio.to_thread(nats.start)

    async def _restart_database(self, _: random.Random) -> None:
        """Every second outage outlasts the lease. A crash and a clean stop come both ways."""
        postgres, turn = self._cluster.postgres, self._count("PostgreSQL restarts")
        long, book = turn % 2 == 0, self._workload.book
        refused_before = len(book.refused)
        with self._rig.moving():
            async with self._trickle():
                await asyncio.to_thread(postgres.stop if turn % 4 in (0, 3) else postgres.kill)
                async with self._repeating(self._knock, _KNOCK_SECONDS):
                    await asyncio.sleep(_PAST_THE_LEASE if long else _KNOCK_SECONDS)
                    refusing = len(book.refused) > refused_before
                    await asyncio.to_thread(postgres.start)
                    fault = f"the end of a {'long' if long else 'short'} outage of PostgreSQL"
                    await self._time_recovery(fault, "the cluster", self._rig.agents)
                await asyncio.gather(*map(until_ready, self._cluster.nodes))
        detail = f"no submit was refused in {_PAST_THE_LEASE} s without PostgreSQL"
        self.findings.require(Check.REFUSED, refusing or not long, detail)

    async def _knock(self) -> None:
        """Submit as an operator would, who takes no for an answer."""
        async with AsyncClient(self._cluster.profile_for(*self._cluster.nodes)) as client:
            await self._workload.offer(client, self._chance.choice(self._rig.agents), self._chance)

    def _count(self, fault: str) -> int:
        """Returns how many came before."""
        self._rig.faults[fault] += 1
        return self._rig.faults[fault] - 1

    async def _victim(self) -> tuple[Node, list[AgentProcess]]:
        """By turns the leader and another node. Links are cut until it has agents to lose."""
        rig, client = self._rig, self._workload.clients[0]
        leading = next(self._hit_the_leader)
        while True:
            leaders = {node.name for node in await client.list_nodes() if node.leader}
            homes = {agent: (await client.get_agent(agent.name)).node for agent in rig.agents}
            for node in self._chance.sample(self._cluster.nodes, NODES):
                agents = [agent for agent, home in homes.items() if home == node.name]
                if agents and (node.name in leaders) == leading:
                    return node, agents
            await rig.until_linked(steady=True)
            await rig.cut_link(self._chance)

    async def _time_recovery(self, fault: str, victim: str, agents: list[AgentProcess]) -> None:
        """From now, until each agent has had a new task succeed."""
        began = time.monotonic()

        async def work_again(agent: AgentProcess) -> None:
            while not await self._workload.probe(agent, self._chance):
                pass

        await asyncio.gather(*map(work_again, agents))
        seconds = time.monotonic() - began
        self._recoveries[fault].append(seconds)
        detail = f"the agents of {victim} took {seconds:.1f} s after {fault}"
        self.findings.require(Check.RECOVERY, seconds <= RECOVERY_SECONDS, detail)

    def _trickle(self):
        """A long fault outlasts its step's tasks, and its end should meet work too."""

        async def one() -> None:
            await self._workload.run_one(self._chance.choice(self._rig.agents), self._chance)

        return self._repeating(one, _TRICKLE_SECONDS)

    @asynccontextmanager
    async def _repeating(
        self, work: Callable[[], Awaitable[None]], seconds: float
    ) -> AsyncIterator[None]:
        """Starts `work` at intervals during the block, and waits for all of it afterwards."""

        async def repeat() -> None:
            while True:
                group.create_task(work())
                await asyncio.sleep(seconds)

        async with asyncio.TaskGroup() as group:
            repeating = group.create_task(repeat())
            yield
            repeating.cancel()
