"""One run. The first half of the tasks meets all the kills; the second, only cuts.

Tasks are let out a step at a time, and each step's fault strikes while they are on their way.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass

from consortium.support.signals import Signal
from soak import audit
from soak.findings import Check, Findings
from soak.rig import Rig
from soak.workload import Workload
from tests.processes import AgentProcess

WORKERS_PER_AGENT = 12
STALL_SECONDS = 90
_REPORT_SECONDS = 15
_SAMPLES = 200

Fault = Callable[[random.Random], Awaitable[None]]


@dataclass(frozen=True)
class Size:
    tasks: int
    cuts: int
    server_kills: int
    agent_kills: int
    agents: int
    freezes: int = 0
    bus_restarts: int = 0
    database_restarts: int = 0


class _HaltedError(Exception):
    pass


class Run:
    checks = tuple(check for check in Check if check not in (Check.RECOVERY, Check.REFUSED))

    def __init__(self, rig: Rig, size: Size, seed: int) -> None:
        self.findings = Findings()
        self._rig = rig
        self._size = size
        self._chance = random.Random(seed)
        self._gauges = audit.Gauges()
        self._allowed = self._started = self._ended = self._audited = 0
        self._more, self._taken = Signal(), Signal()
        self._calm = False

    async def perform(self) -> list[str]:
        """Returns the run's figures, as lines."""
        rig, findings, began = self._rig, self.findings, time.monotonic()
        async with AsyncExitStack() as stack:
            clients = [await stack.enter_async_context(client) for client in rig.clients()]
            self._workload = workload = Workload(rig, clients, findings)
            await workload.prepare(self._chance)
            try:
                async with asyncio.TaskGroup() as group:
                    watchdog = group.create_task(self._watch())
                    workers = [self._work(agent) for agent in rig.agents * WORKERS_PER_AGENT]
                    await asyncio.gather(self._direct(), *workers)
                    watchdog.cancel()
            except* _HaltedError:
                pass
            book, self._seconds = workload.book, time.monotonic() - began
            self._starts = audit.check_ledger(findings, book, workload.ledger)
            # A run that was halted may have left nothing that could answer.
            if self._ended == self._size.tasks:
                await audit.check_records(findings, book, clients[0])
                self._audited = await audit.check_audit(findings, clients[0])
                await audit.check_leftovers(findings, rig)
        audit.check_shares(findings, book)
        audit.check_logs(findings, rig)
        return self._figures()

    def _figures(self) -> list[str]:
        rig, book = self._rig, self._workload.book
        kinds = ", ".join(f"{k} {book.as_meant[k]:,}/{n:,}" for k, n in book.tried.most_common())
        return [
            f"{book.tried.total():,} tasks on {len(rig.agents)} agents in {self._seconds:.0f} s",
            ", ".join(f"{count:,} {fault}" for fault, count in sorted(rig.faults.items())),
            f"ended as meant: {kinds}",
            f"starts noted on the host: {self._starts:,}; audit records: {self._audited:,}",
            *self._gauges.check(self.findings),
        ]

    def _server_faults(self) -> list[tuple[Fault, int]]:
        return [(self._rig.kill_server, self._size.server_kills)]

    async def _work(self, agent: AgentProcess) -> None:
        while self._started < self._size.tasks:
            if self._started >= self._allowed:
                await self._more.wait()
                continue
            self._started += 1
            self._taken.notify()
            await self._workload.run_one(agent, self._chance)
            self._ended += 1
            if self._calm and self._ended % max(self._size.tasks // _SAMPLES, 1) == 0:
                self._gauges.sample(self._rig)
        self._more.notify()

    async def _direct(self) -> None:
        rig, size = self._rig, self._size
        early_cuts = size.cuts // 5
        storm = _interleave(
            (rig.kill_agent, size.agent_kills),
            (rig.cut_link, early_cuts),
            *self._server_faults(),
        )
        await self._let_out(size.tasks // 2, storm)
        await rig.until_all_are_back()
        self._calm = True
        await self._let_out(size.tasks, [rig.cut_link] * (size.cuts - early_cuts))

    async def _let_out(self, last: int, faults: list[Fault]) -> None:
        first = self._allowed
        for step, fault in enumerate(faults, 1):
            await self._rig.until_linked(steady=fault == self._rig.cut_link)
            before, self._allowed = self._allowed, first + (last - first) * step // len(faults)
            self._more.notify()
            strike_at = self._chance.randint(before, (before + self._allowed) // 2)
            while self._started < strike_at:
                await self._taken.wait()
            await asyncio.sleep(self._chance.uniform(0, 0.02))
            await fault(self._chance)
        self._allowed = last
        self._more.notify()

    async def _watch(self) -> None:
        ended, quiet, second = 0, 0, 0
        while not self.findings.failures.keys() & {Check.CLEAN, Check.UNENDED}:
            await asyncio.sleep(1)
            ended, quiet, second = self._ended, quiet + 1 if ended == self._ended else 0, second + 1
            if second % _REPORT_SECONDS == 0:
                print(f"{ended:,} tasks, {self._rig.faults.total():,} faults", flush=True)
            stalled = f"none of {self._started - ended} open tasks ended in {STALL_SECONDS} s"
            self.findings.require(Check.UNENDED, quiet < STALL_SECONDS, stalled)
            for program in set(self._rig.programs) - self._rig.left_dead:
                self.findings.require(Check.CLEAN, program.running, f"{program.folder.name} exited")
        raise _HaltedError


def _interleave(*counted: tuple[Fault, int]) -> list[Fault]:
    """Each fault its number of times, spread evenly."""
    placed = [((index + 1) / count, fault) for fault, count in counted for index in range(count)]
    return [fault for _, fault in sorted(placed, key=lambda each: each[0])]
