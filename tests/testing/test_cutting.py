import random

import pytest
import pytest_asyncio

from consortium.framework.signal_exceptions import TaskStreamClosedError
from consortium.testing import Cut
from tests.stage import Stage, chunks, echo

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Stage() as stage:
        yield stage


async def converse(stage):
    """Four messages each way: the launch and three turns; three replies and the end."""
    starts, heard = [], []

    async def host(task):
        starts.append(task.id)
        for _ in range(3):
            heard.append((await task.recv()).data["n"])
            await task.send({"n": heard[-1]})

    async def execute(self):
        for n in range(3):
            assert (await self.send_and_recv_from_agent({"n": n})).data == {"n": n}
        with pytest.raises(TaskStreamClosedError):
            await self.recv_from_agent()

    await stage.play(execute, host)
    assert (len(starts), heard) == (1, [0, 1, 2])


@pytest.mark.parametrize("towards", ["server", "agent"])
@pytest.mark.parametrize("at_message", [1, 2, 3, 4])
async def test_a_cut_at_any_message_is_invisible(stage, at_message, towards):
    stage.cuts.clear()
    stage.cut_link(at_message=at_message, towards=towards)
    await converse(stage)
    assert stage.cuts == [Cut(at_message, towards)]


@pytest.mark.parametrize("towards", ["server", "agent"])
async def test_a_cut_waits_for_its_message(stage, towards):
    stage.cuts.clear()
    stage.cut_link(at_message=5, towards=towards)
    await converse(stage)
    assert stage.cuts == []
    await converse(stage)
    assert stage.cuts == [Cut(5, towards)]


async def test_a_cut_at_once(stage):
    async def execute(self):
        await self.send_and_recv_from_agent()
        stage.cut_link()
        assert (await self.send_and_recv_from_agent({"n": 1})).data == {"n": 1}

    stage.cuts.clear()
    await stage.play(execute, echo)
    assert stage.cuts == [Cut()]


@pytest.mark.parametrize("seed", range(3))
async def test_streams_survive_many_cuts_both_ways(stage, seed):
    chance = random.Random(seed)
    parts = [chance.randbytes(chance.randrange(1, 200_000)) for _ in range(60)]

    async def host(task):
        assert await (await task.recv()).payload.load() == b"".join(parts)
        await task.send(payload=chunks(*parts))

    async def execute(self):
        reply = await self.send_and_recv_from_agent(payload=chunks(*parts))
        assert await reply.payload.load() == b"".join(parts)

    stage.cuts.clear()
    for towards in ("server", "agent"):
        for at_message in chance.sample(range(1, 60), 5):
            stage.cut_link(at_message, towards)
    await stage.play(execute, host)
    assert len(stage.cuts) == 10


@pytest.mark.parametrize("arguments", [(0, "server"), (1, "host")])
async def test_a_cut_that_could_never_happen_is_refused(stage, arguments):
    with pytest.raises(ValueError, match=r"counts from 1|not 'host'"):
        stage.cut_link(*arguments)
