"""A real server and agent talk both ways through seeded cuts, restarts and slow readers."""

import asyncio
import random

import pytest

from consortium.agent import handler
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption
from consortium.protocol.limits import KIB, MAX_PIECE
from consortium.testing import Harness

TURNS = 40
SIZES = [0, 1, 1, 5 * KIB, 5 * KIB, 100 * KIB, 300 * KIB, MAX_PIECE + 1]


def payload_of(seed, turn):
    return bytes([turn]) * random.Random(f"{seed} {turn}").choice(SIZES)


async def dawdle(chance):
    if chance.random() < 0.3:
        await asyncio.sleep(chance.uniform(0, 0.02))


async def in_halves(data):
    yield data[: len(data) // 2]
    yield data[len(data) // 2 :]


class Echo(BaseAgentCapability):
    """Sends a turn, and reads it back twice: once whole, and once as a stream."""

    name = "echo"
    resumable = True
    options = [SingleValueOption(name="seed", description="Seed.", value_type=int)]

    async def on_execute(self):
        seed, back = self.task.arguments["seed"], self.task.state.setdefault("back", [])
        chance = random.Random(seed)
        checkpoint_share = chance.choice([0, 0.1, 0.5])
        for turn in range(len(back) // 2, TURNS):
            await self.send_to_agent({"turn": turn}, payload_of(seed, turn))
            for _ in range(2):
                await dawdle(chance)
                reply = await self.recv_from_agent()
                assert await reply.payload.load() == payload_of(seed, turn)
                back.append(reply.data["turn"])
            self.event_logger.info(str(turn))
            if chance.random() < checkpoint_share:
                await self.checkpoint()
        return Success(data={"back": back})


@pytest.mark.parametrize("seed", range(4))
async def test_every_message_arrives_once_and_in_order(seed):
    chance, heard = random.Random(seed), {}

    @handler("echo")
    async def echo(task):
        assert task.id not in heard
        turns = heard[task.id] = []
        while len(turns) < TURNS:
            await dawdle(chance)
            message = await task.recv()
            turns.append(message.data["turn"])
            data = message.payload.data if message.payload else b""
            await task.send(message.data, payload=data)
            await task.send(message.data, payload=in_halves(data))

    async def until_heard(count):
        while sum(map(len, heard.values())) < count:
            await asyncio.sleep(0.001)

    async with Harness([Echo], [echo]) as harness, asyncio.timeout(60):
        for _ in range(12):
            harness.cut_link(chance.randint(1, 160), chance.choice(["server", "agent"]))
        started = [await harness.submit("echo", {"seed": 10 * seed + n}) for n in range(4)]
        for count in sorted(chance.sample(range(4 * TURNS), 3)):
            await until_heard(count)
            await harness.restart_server()
        tasks = [await harness.client.wait(task.id) for task in started]

    assert len(harness.cuts) >= 10
    assert list(heard.values()) == [list(range(TURNS))] * 4
    for task in tasks:
        assert task.state == "succeeded", task.traceback or task.message
        assert task.data["back"] == sorted(2 * list(range(TURNS)))
        assert [event.message for event in task.events] == [str(n) for n in range(TURNS)]
