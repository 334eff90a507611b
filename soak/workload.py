"""The kinds of task, each of which checks its own result."""

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Any

from blake3 import blake3

from consortium.client import AsyncClient, ConsortiumError
from consortium.protocol.limits import KIB, MIB
from consortium.protocol.records import Task
from soak.findings import Check, Findings
from soak.rig import Rig
from tests.processes import AgentProcess

_FILE_SIZES = {0: 2, 1 * KIB: 8, 100 * KIB: 6, 700 * KIB: 3, 10 * MIB: 0.4}
_LINE_COUNTS = {1: 30, 1000: 15, 60_000: 2, 400_000: 0.5}
_QUEUE_SECONDS = 3600


@dataclass(frozen=True)
class Sample:
    path: Path
    content: bytes
    artifact: str


@dataclass
class Book:
    """What the client was told."""

    states: dict[str, str] = field(default_factory=dict)
    ran: set[str] = field(default_factory=set)
    """The tokens of the tasks that must have left a line in the ledger."""
    tried: Counter[str] = field(default_factory=Counter)
    as_meant: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Order:
    agent: str
    token: str
    chance: random.Random

    def pick(self, weights: dict[Any, float]) -> Any:
        return self.chance.choices(list(weights), list(weights.values()))[0]


class Workload:
    def __init__(self, rig: Rig, client: AsyncClient, findings: Findings) -> None:
        self.book = Book()
        self.host = rig.fleet.folder / "host"
        self.ledger = self.host / "starts"
        self._rig = rig
        self._client = client
        self._require = findings.require
        self._samples: dict[int, Sample] = {}
        self._tokens = itertools.count()
        self._lines = {
            count: b"".join(b"%d\n" % line for line in range(1, count + 1))
            for count in _LINE_COUNTS
        }
        self._mix: dict[Callable[[Order], Awaitable[Task]], float] = {
            self.ping: 30,
            self.mark: 46,
            self.exec: 10,
            self.stdin: 1,
            self.turns: 5,
            self.fragile_turns: 2,
            self.download: 2,
            self.upload: 2,
            self.cancel: 1,
            self.timeout: 1,
        }

    async def prepare(self, chance: random.Random) -> None:
        self.host.mkdir()
        self.ledger.touch()
        for size in _FILE_SIZES:
            path, content = self.host / f"sample-{size}", chance.randbytes(size)
            path.write_bytes(content)
            artifact = await self._client.put_artifact(path.name, content)
            self._samples[size] = Sample(path, content, artifact.id)

    async def run_one(self, agent: AgentProcess, chance: random.Random) -> None:
        order = Order(agent.name, str(next(self._tokens)), chance)
        kind = order.pick(self._mix)
        name, book = kind.__name__, self.book
        agent_died = self._rig.watch_for_kills(agent)
        server_died = self._rig.watch_for_kills(self._rig.server)
        book.tried[name] += 1
        try:
            task = await kind(order)
        except ConsortiumError as error:
            self._require(Check.LOST, False, f"{name} {order.token}: {error}")
            return
        book.states[task.id] = task.state
        meant = {"cancel": "cancelled", "timeout": "timed_out"}.get(name, "succeeded")
        book.as_meant[name] += task.state == meant
        excused = agent_died() or (name == "fragile_turns" and server_died())
        self._require(
            Check.STATE,
            task.state == meant or (task.state == "interrupted" and excused and task.message),
            f"{name} {task.id} ended {task.state}: {task.message}",
        )
        if task.state == "succeeded" and name not in ("ping", "download", "upload"):
            book.ran.add(order.token)

    async def ping(self, order: Order) -> Task:
        return await self._run(order, "ping", {})

    async def mark(self, order: Order) -> Task:
        task = await self._run(order, "mark", self._noted(order))
        self._expect(task, Check.OUTPUT, task.data, {"token": order.token})
        return task

    async def exec(self, order: Order) -> Task:
        count = order.pick(_LINE_COUNTS)
        pause = order.pick({"": 9, "sleep 0.2;": 1})
        task = await self._start(order, f"seq {count}; {pause} seq {count}")
        return await self._watch(task, self._lines[count] * 2)

    async def stdin(self, order: Order) -> Task:
        content = self._samples[order.pick(_FILE_SIZES)].content
        task = await self._start(order, "cat", interactive=True)
        feeding = self._client.send_input(task.id, [content, {"end": True}])
        return (await asyncio.gather(self._watch(task, content), feeding))[0]

    async def turns(self, order: Order, capability: str = "turns") -> Task:
        count = order.chance.randint(2, 10)
        task = await self._run(order, capability, {**self._noted(order), "turns": count})
        replies = [list(range(turn + 1)) for turn in range(count)]
        self._expect(task, Check.OUTPUT, task.data, {"replies": replies})
        events = [event.message for event in task.events]
        self._expect(task, Check.OUTPUT, events, [str(turn) for turn in range(count)])
        return task

    async def fragile_turns(self, order: Order) -> Task:
        return await self.turns(order, "fragile_turns")

    async def download(self, order: Order) -> Task:
        sample = self._samples[order.pick(_FILE_SIZES)]
        task = await self._run(order, "download", {"source": str(sample.path)})
        if task.state == "succeeded":
            stored = blake3()
            async for chunk in self._client.read_artifact(task.data["artifact"]):
                stored.update(chunk)
            digests = {stored.hexdigest(), task.data["digest"]}
            self._expect(task, Check.FILES, digests, {blake3(sample.content).hexdigest()})
            await self._client.delete_artifact(task.data["artifact"])
        return task

    async def upload(self, order: Order) -> Task:
        sample, path = self._samples[order.pick(_FILE_SIZES)], self.host / f"up-{order.token}"
        arguments = {"artifact": sample.artifact, "destination": str(path)}
        task = await self._run(order, "upload", arguments)
        # However the task ended, the file is whole or absent.
        whole = path.read_bytes() == sample.content if path.exists() else task.state != "succeeded"
        self._require(Check.FILES, whole, f"upload {task.id} left {path.name} wrong or missing")
        path.unlink(missing_ok=True)
        return task

    async def cancel(self, order: Order) -> Task:
        task = await self._start(order, "exec cat", interactive=True)
        await asyncio.sleep(order.chance.uniform(0, 0.2))
        await self._client.cancel(task.id)
        return await self._client.wait(task.id)

    async def timeout(self, order: Order) -> Task:
        task = await self._start(order, "exec cat", interactive=True, timeout=0.2)
        return await self._client.wait(task.id)

    def _noted(self, order: Order) -> dict[str, Any]:
        return {"ledger": str(self.ledger), "token": order.token}

    async def _run(self, order: Order, capability: str, arguments: dict[str, Any]) -> Task:
        return await self._client.run(order.agent, capability, arguments, queue_for=_QUEUE_SECONDS)

    async def _start(
        self, order: Order, script: str, *, interactive: bool = False, timeout: float | None = None
    ) -> Task:
        command = f"echo {order.token} >> {quote(str(self.ledger))}; {script}"
        arguments = {"command": command, "interactive": interactive}
        return await self._client.submit(
            order.agent, "exec", arguments, queue_for=_QUEUE_SECONDS, timeout=timeout
        )

    async def _watch(self, task: Task, expected: bytes) -> Task:
        seen = bytearray()
        async for update in self._client.watch(task.id):
            seen += b"".join(output.data for output in update.output)
            task = update.task or task
        right = seen == expected if task.state == "succeeded" else expected.startswith(seen)
        detail = f"exec {task.id} gave {len(seen):,} bytes that are not its {len(expected):,}"
        self._require(Check.OUTPUT, right, detail)
        return task

    def _expect(self, task: Task, check: Check, found: object, expected: object) -> None:
        if task.state == "succeeded" and found != expected:
            self._require(check, False, f"{task.capability} {task.id} gave {found!r:.200}")
