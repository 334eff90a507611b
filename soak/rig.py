"""The processes under test, the proxies between them, and the faults that they suffer."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

import msgspec

from consortium.client import AsyncClient
from consortium.support.profile import Profile
from soak import breaks
from tests.processes import Fleet, Program
from tests.proxy import Proxy

PLUGINS = Path(__file__).parent / "plugins"
_ALLOWED = ["exec", "download", "upload", "mark", "turns"]
# So that a slow machine ends no task: each `interrupted` then needs a kill to explain it.
_LIMITS = {"stop_confirmation": 600, "operator_absence": 600}
# An agent backs off from a link that dies younger, and would soon spend the run waiting.
_STEADY_SECONDS = 1.05
_POLL_SECONDS = 0.005


class Rig:
    def __init__(self, stack: ExitStack, folder: Path, agents: int, broken: Sequence[str]) -> None:
        self.fleet = fleet = stack.enter_context(Fleet(folder))
        self.faults: Counter[str] = Counter()
        self._links = stack.enter_context(Proxy(fleet.agent_address))
        self._api = stack.enter_context(Proxy(fleet.api_address))
        fleet.env |= breaks.environment(folder, broken)
        advertise = ["--advertise", self._links.address]
        self.server = fleet.start_server(
            *advertise, "--capabilities", PLUGINS / "capabilities", limits=_LIMITS
        )
        self.agents = [
            fleet.add_agent(f"soak-{number}", _ALLOWED, PLUGINS / "handlers")
            for number in range(agents)
        ]
        self.programs: list[Program] = [self.server, *self.agents]
        # Odd from a kill until the program is back.
        self._lives: Counter[Program] = Counter()
        self._restarts: set[asyncio.Task[None]] = set()

    def client(self) -> AsyncClient:
        profile = Profile.load(self.fleet.profile)
        return AsyncClient(msgspec.structs.replace(profile, url=f"https://{self._api.address}"))

    def watch_for_kills(self, program: Program) -> Callable[[], bool]:
        """Returns a test of whether `program` has been dead at any time from now on."""
        before = self._lives[program]
        return lambda: bool(before % 2) or self._lives[program] != before

    async def until_linked(self, *, steady: bool) -> None:
        age = _STEADY_SECONDS if steady else 0
        while not any(time.monotonic() - each.opened > age for each in self._links.connections[:1]):
            await asyncio.sleep(_POLL_SECONDS)

    async def cut_link(self, _: random.Random) -> None:
        while not (oldest := self._links.connections[:1]):
            await asyncio.sleep(_POLL_SECONDS)
        self._links.cut(oldest[0])
        self.faults["agent links cut"] += 1
        if self.faults["agent links cut"] % 10 == 0 and self._api.connections:
            self._api.cut()
            self.faults["client links cut"] += 1

    async def kill_server(self, _: random.Random) -> None:
        self._lives[self.server] += 1
        self.server.kill()
        self._links.cut()
        self.faults["server kills"] += 1
        self.server.start(wait=False)
        await self.until_linked(steady=False)
        self._lives[self.server] += 1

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
        while not await asyncio.to_thread(agent.is_ready):
            await asyncio.sleep(10 * _POLL_SECONDS)
        self._lives[agent] += 1
