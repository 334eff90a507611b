"""The processes under test, the proxies between them, and the faults that they suffer."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from consortium.client import AsyncClient
from consortium.support.profile import Profile
from soak import breaks
from tests.processes import Fleet, Program, ServerProcess
from tests.proxy import Connection, Proxy

PLUGINS = Path(__file__).parent / "plugins"
# So that a slow machine ends no task: each `interrupted` then needs a kill to explain it.
LIMITS = {"stop_confirmation": 600, "operator_absence": 600}
SERVING = "serving"
"""Stands for whichever process serves a task, where kills are counted."""
_ALLOWED = ["exec", "download", "upload", "mark", "turns", "step"]
# An agent backs off from a link that dies younger, and would soon spend the run waiting.
_STEADY_SECONDS = 1.05
_POLL_SECONDS = 0.005


class Rig:
    """Adds agents to servers that are running behind the proxies `links` and `apis`."""

    def __init__(
        self,
        fleet: Fleet,
        servers: Sequence[ServerProcess],
        links: Sequence[Proxy],
        apis: Sequence[Proxy],
        agents: int,
    ) -> None:
        self.fleet = fleet
        self.servers = servers
        self.faults: Counter[str] = Counter()
        self.agents = [
            fleet.add_agent(f"soak-{number}", _ALLOWED, PLUGINS / "handlers")
            for number in range(agents)
        ]
        self.programs: list[Program] = [*servers, *self.agents]
        self.left_dead: set[Program] = set()
        self._links = links
        self._apis = apis
        # Odd from a kill until the program is back.
        self._lives: Counter[Hashable] = Counter()
        self._restarts: set[asyncio.Task[None]] = set()

    def clients(self) -> list[AsyncClient]:
        raise NotImplementedError

    def watch_for_kills(self, victim: Hashable) -> Callable[[], bool]:
        """Returns a test of whether `victim` has been dead at any time from now on."""
        before = self._lives[victim]
        return lambda: bool(before % 2) or self._lives[victim] != before

    async def until_linked(self, *, steady: bool) -> tuple[Proxy, Connection]:
        """Returns the oldest link."""
        age = _STEADY_SECONDS if steady else 0
        while True:
            oldest = [(proxy, link) for proxy in self._links for link in proxy.connections[:1]]
            if old := [each for each in oldest if time.monotonic() - each[1].opened > age]:
                return min(old, key=lambda each: each[1].opened)
            await asyncio.sleep(_POLL_SECONDS)

    async def cut_link(self, _: random.Random) -> None:
        proxy, link = await self.until_linked(steady=False)
        proxy.cut(link)
        self.faults["agent links cut"] += 1
        if self.faults["agent links cut"] % 10 == 0:
            for api in self._apis:
                self.faults["client links cut"] += len(api.connections)
                api.cut()

    async def kill_agent(self, chance: random.Random) -> None:
        # The first is spared, so that one process has the whole run in which to leak.
        while not (alive := [each for each in self.agents[1:] if not self._lives[each] % 2]):
            await asyncio.sleep(_POLL_SECONDS)
        agent = chance.choice(alive)
        self._lives[agent] += 1
        agent.kill()
        self.faults["agent kills"] += 1
        agent.start(wait=False)
        self._restarts.add(asyncio.create_task(self._see_back(agent)))

    async def until_all_are_back(self) -> None:
        await asyncio.gather(*self._restarts)

    async def _see_back(self, agent: Program) -> None:
        await until_ready(agent)
        self._lives[agent] += 1


class LoneRig(Rig):
    def __init__(self, stack: ExitStack, folder: Path, agents: int, broken: Sequence[str]) -> None:
        fleet = stack.enter_context(Fleet(folder))
        links = stack.enter_context(Proxy(fleet.agent_address))
        api = stack.enter_context(Proxy(fleet.api_address))
        fleet.env |= breaks.environment(folder, broken)
        options = ["--advertise", links.address, "--capabilities", PLUGINS / "capabilities"]
        server = fleet.start_server(*options, limits=LIMITS)
        super().__init__(fleet, [server], [links], [api], agents)

    def clients(self) -> list[AsyncClient]:
        profile = Profile.load(self.fleet.profile)
        url = f"https://{self._apis[0].address}"
        return [AsyncClient(msgspec.structs.replace(profile, url=url))]

    async def kill_server(self, _: random.Random) -> None:
        self._lives[SERVING] += 1
        self.fleet.server.kill()
        self._links[0].cut()
        self.faults["server kills"] += 1
        self.fleet.server.start(wait=False)
        await self.until_linked(steady=False)
        self._lives[SERVING] += 1


async def until_ready(program: Program) -> None:
    while not await asyncio.to_thread(program.is_ready):
        await asyncio.sleep(10 * _POLL_SECONDS)
