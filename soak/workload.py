"""The kinds of task, each of which checks its own result."""

import asyncio
import itertools
import random
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from shlex import quote
from typing import Any

from blake3 import blake3

from consortium.client import AsyncClient, ConsortiumError
from consortium.errors import UnreachableError
from consortium.protocol.limits import KIB, MIB
from consortium.protocol.records import Task
from soak.findings import Check, Findings
from soak.rig import SERVING, Rig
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
    refused: set[str] = field(default_factory=set)
    """Those that must have left none."""
    tried: Counter[str] = field(default_factory=Counter)
    as_meant: Counter[str] = field(default_factory=Counter)


@dataclass(frozen=True)
class Order:
    client: AsyncClient
    agent: str
    token: str
    chance: random.Random

    def pick(self, weights: dict[Any, float]) -> Any:
        return self.chance.choices(list(weights), list(weights.values()))[0]


Kind = Callable[[Order], Awaitable[Task | list[Task]]]


class Workload:
    def __init__(self, rig: Rig, clients: Sequence[AsyncClient], findings: Findings) -> None:
        self.book = Book()
        self.clients = clients
        self.host = rig.fleet.folder / "host"
        self.ledger = self.host / "starts"
        self._rig = rig
        self._require = findings.require
        self._samples: dict[int, Sample] = {}
        self._tokens = itertools.count()
        self._lines = {
            count: b"".join(b"%d\n" % line for line in range(1, count + 1))
            for count in _LINE_COUNTS
        }
        self._mix: dict[Kind, float] = {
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
            self.job: 1,
        }

    async def prepare(self, chance: random.Random) -> None:
        self.host.mkdir()
        self.ledger.touch()
        for size in _FILE_SIZES:
            path, content = self.host / f"sample-{size}", chance.randbytes(size)
            path.write_bytes(content)
            artifact = await self.clients[0].put_artifact(path.name, content)
            self._samples[size] = Sample(path, content, artifact.id)

    async def run_one(self, agent: AgentProcess, chance: random.Random) -> None:
        order = self._order(chance.choice(self.clients), agent, chance)
        await self._carry_out(order.pick(self._mix), order)

    async def probe(self, agent: AgentProcess, chance: random.Random) -> bool:
        """Whether a new task succeeds there, however long it has to wait."""
        order = self._order(chance.choice(self.clients), agent, chance)
        return any(task.state == "succeeded" for task in await self._carry_out(self.mark, order))

    async def offer(self, client: AsyncClient, agent: AgentProcess, chance: random.Random) -> None:
        """A task that the server is free to refuse."""
        order = self._order(client, agent, chance)

        async def offered(_: Order) -> Task | list[Task]:
            try:
                arguments = self._noted(order)
                task = await client.submit(agent.name, "mark", arguments, queue_for=_QUEUE_SECONDS)
            except UnreachableError:
                self.book.refused.add(order.token)
                return []
            return await self.clients[0].wait(task.id)

        await self._carry_out(offered, order)

    def _order(self, client: AsyncClient, agent: AgentProcess, chance: random.Random) -> Order:
        return Order(client, agent.name, str(next(self._tokens)), chance)

    async def _carry_out(self, kind: Kind, order: Order) -> list[Task]:
        name, book, rig = kind.__name__, self.book, self._rig
        agent_died = {agent.name: rig.watch_for_kills(agent) for agent in rig.agents}
        server_died = rig.watch_for_kills(SERVING)
        try:
            ended = await kind(order)
        except ConsortiumError as error:
            book.tried[name] += 1
            self._require(Check.LOST, False, f"{name} {order.token}: {error}")
            return []
        tasks = ended if isinstance(ended, list) else [ended]
        meant = {"cancel": "cancelled", "timeout": "timed_out"}.get(name, "succeeded")
        for task in tasks:
            book.states[task.id] = task.state
            book.tried[name] += 1
            book.as_meant[name] += task.state == meant
            excused = agent_died[task.agent]() or (name == "fragile_turns" and server_died())
            self._require(
                Check.STATE,
                task.state == meant or (task.state == "interrupted" and excused and task.message),
                f"{name} {task.id} ended {task.state}: {task.message}",
            )
            if task.state == "succeeded" and name not in ("ping", "download", "upload"):
                book.ran.add(f"{order.token}:{task.id}" if task.job_id else order.token)
        return tasks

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
        return await self._watch(order, task, self._lines[count] * 2)

    async def stdin(self, order: Order) -> Task:
        content = self._samples[order.pick(_FILE_SIZES)].content
        task = await self._start(order, "cat", interactive=True)
        feeding = order.client.send_input(task.id, [content, {"end": True}])
        return (await asyncio.gather(self._watch(order, task, content), feeding))[0]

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
            async for chunk in order.client.read_artifact(task.data["artifact"]):
                stored.update(chunk)
            digests = {stored.hexdigest(), task.data["digest"]}
            self._expect(task, Check.FILES, digests, {blake3(sample.content).hexdigest()})
            await order.client.delete_artifact(task.data["artifact"])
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
        await order.client.cancel(task.id)
        return await order.client.wait(task.id)

    async def timeout(self, order: Order) -> Task:
        task = await self._start(order, "exec cat", interactive=True, timeout=0.2)
        return await order.client.wait(task.id)

    async def job(self, order: Order) -> list[Task]:
        size = order.chance.randint(1, len(self._rig.agents) // 2)
        job = await order.client.submit_job(
            "soak-*", "step", self._noted(order), batch=size, queue_for=_QUEUE_SECONDS
        )
        tasks = [task async for update in order.client.watch_job(job.id) for task in update.ended]
        hosts = sorted(task.agent for task in tasks)
        everyone = sorted(agent.name for agent in self._rig.agents)
        self._require(Check.JOBS, hosts == everyone, f"job {job.id} ran on {hosts}")
        spans = [
            (job.agents.index(task.agent) // size, task.data)
            for task in tasks
            if task.state == "succeeded"
        ]
        in_order = all(
            early["ended"] <= late["began"]
            for (early_batch, early), (late_batch, late) in itertools.permutations(spans, 2)
            if early_batch < late_batch
        )
        self._require(Check.JOBS, in_order, f"the batches of job {job.id} overlapped")
        return tasks

    def _noted(self, order: Order) -> dict[str, Any]:
        return {"ledger": str(self.ledger), "token": order.token}

    async def _run(self, order: Order, capability: str, arguments: dict[str, Any]) -> Task:
        return await order.client.run(order.agent, capability, arguments, queue_for=_QUEUE_SECONDS)

    async def _start(
        self, order: Order, script: str, *, interactive: bool = False, timeout: float | None = None
    ) -> Task:
        command = f"echo {order.token} >> {quote(str(self.ledger))}; {script}"
        arguments = {"command": command, "interactive": interactive}
        return await order.client.submit(
            order.agent, "exec", arguments, queue_for=_QUEUE_SECONDS, timeout=timeout
        )

    async def _watch(self, order: Order, task: Task, expected: bytes) -> Task:
        seen = bytearray()
        async for update in order.client.watch(task.id):
            seen += b"".join(output.data for output in update.output)
            task = update.task or task
        right = seen == expected if task.state == "succeeded" else expected.startswith(seen)
        detail = f"exec {task.id} gave {len(seen):,} bytes that are not its {len(expected):,}"
        self._require(Check.OUTPUT, right, detail)
        return task

    def _expect(self, task: Task, check: Check, found: object, expected: object) -> None:
        if task.state == "succeeded" and found != expected:
            self._require(check, False, f"{task.capability} {task.id} gave {found!r:.200}")
