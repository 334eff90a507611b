"""The three communication methods, and payloads."""

import asyncio
import random
import uuid

import pytest
import pytest_asyncio

from consortium.framework.agents import TaskOutputMessageModel
from consortium.framework.signal_exceptions import PayloadError, TaskStreamClosedError
from consortium.protocol.limits import MAX_PIECE, MAX_WINDOW, MIB
from tests.stage import Stage, chunks, echo, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Stage() as stage:
        yield stage


async def test_the_fields_of_a_reply(stage):
    data = {"text": "é\0", "raw": b"\xff", "list": [1, 0.5, None, True, {"a": []}]}

    async def host(task):
        await task.send(data, success=False, message="words", payload=b"body")
        await task.send()

    async def execute(self):
        full, bare = await self.recv_from_agent(), await self.recv_from_agent()
        assert isinstance(full, TaskOutputMessageModel) and isinstance(full.task_id, uuid.UUID)
        assert full.task_id == self.task_launch_message.task_id
        assert (full.success, full.message, full.data) == (False, "words", data)
        assert full.payload.data == b"body"
        assert (bare.success, bare.message, bare.data, bare.payload) == (True, "", {}, None)

    await stage.play(execute, host)


async def test_each_task_reads_its_own_messages_in_order_and_once(stage):
    async def host(task):
        for n in range(3000):
            await task.send({"n": n, "task": str(task.id)})

    async def execute(self):
        for n in range(3000):
            assert (await self.recv_from_agent()).data == {"n": n, "task": str(self.task.id)}
        for _ in range(2):
            with pytest.raises(TaskStreamClosedError):
                await self.recv_from_agent()

    await asyncio.gather(*(stage.play(execute, host) for _ in range(3)))


@pytest.mark.parametrize("timeout", [0, 0.01])
async def test_a_timeout_loses_no_message(stage, timeout):
    async def execute(self):
        with pytest.raises(TimeoutError):
            await self.recv_from_agent(timeout=timeout)
        await self.send_to_agent({"n": 1})
        assert (await self.recv_from_agent()).data == {"n": 1}

    await stage.play(execute, echo)


async def test_polling_finds_a_message_that_has_arrived(stage):
    async def execute(self):
        await self.send_to_agent({"n": 1})
        while True:
            try:
                assert (await self.recv_from_agent(timeout=0)).data == {"n": 1}
                return
            except TimeoutError:
                await asyncio.sleep(0.001)

    await stage.play(execute, echo)


async def test_one_reader_at_a_time_but_sending_beside_it_is_fine(stage):
    async def execute(self):
        reading = asyncio.create_task(self.recv_from_agent())
        await asyncio.sleep(0)
        with pytest.raises(RuntimeError, match="one reader"):
            await self.recv_from_agent()
        await self.send_to_agent({"n": 1})
        assert (await reading).data == {"n": 1}

    await stage.play(execute, echo)


async def test_a_round_trip_carries_data_and_payload(stage):
    async def execute(self):
        reply = await self.send_and_recv_from_agent(data={"n": 1}, payload=b"x", timeout=30)
        assert (reply.data, reply.payload.data) == ({"n": 1}, b"x")

    await stage.play(execute, echo)


@pytest.mark.parametrize("options", [{}, {"payload": b""}, {"payload": None}, {"data": {}}])
async def test_empty_bytes_and_none_both_mean_no_payload(stage, options):
    async def host(task):
        for _ in range(2):
            message = await task.recv()
            await task.send({"bare": message.payload is None and message.data == {}})

    async def execute(self):
        await self.send_to_agent(**options)
        assert (await self.recv_from_agent()).data["bare"]
        assert (await self.send_and_recv_from_agent(**options)).data["bare"]

    await stage.play(execute, host)


async def test_a_late_reply_is_the_next_message(stage):
    go = asyncio.Event()

    async def host(task):
        await go.wait()
        await echo(task)

    async def execute(self):
        with pytest.raises(TimeoutError):
            await self.send_and_recv_from_agent({"n": 1}, timeout=0.01)
        go.set()
        assert (await self.send_and_recv_from_agent({"n": 2})).data == {"n": 1}

    await stage.play(execute, host)


async def test_the_round_trips_deadline_covers_waiting_for_credit(stage):
    go = asyncio.Event()

    async def host(task):
        await go.wait()
        await echo(task)

    async def execute(self):
        await self.send_to_agent({"n": 1}, bytes(MIB))
        with pytest.raises(TimeoutError):
            await self.send_and_recv_from_agent({"n": "never sent"}, timeout=0.05)
        go.set()
        assert (await self.recv_from_agent()).data == {"n": 1}
        assert (await self.send_and_recv_from_agent({"n": 2})).data == {"n": 2}

    await stage.play(execute, host)


async def test_sending_to_a_handler_that_has_ended_does_not_wait_for_ever(stage):
    async def execute(self):
        with pytest.raises(TaskStreamClosedError):
            for _ in range(100):
                await self.send_to_agent(payload=bytes(MIB))

    await stage.play(execute)


@pytest.mark.parametrize("size", [1, MAX_PIECE, MAX_PIECE + 1, 5 * MAX_WINDOW + 3])
async def test_bytes_arrive_in_memory_whatever_their_size(stage, size):
    content = random.Random(size).randbytes(size)

    async def execute(self):
        payload = (await self.send_and_recv_from_agent(payload=content)).payload
        assert payload.data == content
        assert await payload.load() == b"".join([chunk async for chunk in payload]) == content

    await stage.play(execute, echo)


async def test_an_async_iterable_arrives_streamed_both_ways(stage):
    async def execute(self):
        payload = (await self.send_and_recv_from_agent(payload=chunks(b"a", b"", b"b"))).payload
        with pytest.raises(ValueError, match="streamed"):
            _ = payload.data
        assert await payload.load() == payload.data == b"ab"

    await stage.play(execute, echo)


async def test_a_stream_is_read_while_it_is_still_made(stage):
    seen = asyncio.Event()

    async def source():
        yield b"first"
        await seen.wait()
        yield b"second"

    async def host(task):
        await task.send(payload=source())

    async def execute(self):
        received = []
        async for chunk in (await self.recv_from_agent()).payload:
            received.append(chunk)
            seen.set()
        assert received == [b"first", b"second"]

    await stage.play(execute, host)


async def test_reading_on_sets_an_unfinished_stream_aside(stage):
    first, second = (random.Random(seed).randbytes(6 * MIB) for seed in (1, 2))

    async def host(task):
        await task.send(payload=chunks(first))
        await task.send(payload=chunks(second))
        await task.send(message="last")

    async def execute(self):
        one, two, last = [await self.recv_from_agent() for _ in range(3)]
        assert last.message == "last"
        assert await two.payload.load() == second
        assert await one.payload.load() == first

    await stage.play(execute, host)


async def test_setting_aside_has_a_quota(stage, monkeypatch):
    monkeypatch.setattr("consortium.link.streams.MAX_SET_ASIDE", MIB)

    async def host(task):
        await task.send(payload=chunks(bytes(2 * MIB)))
        await task.send()

    async def execute(self):
        await self.recv_from_agent()
        await self.recv_from_agent()

    assert "left unread" in (await stage.play(execute, host, ends="errored")).message


async def test_a_stream_that_breaks_off_is_never_taken_for_whole(stage):
    async def source():
        yield b"half"
        raise OSError("disk gone")

    async def host(task):
        await task.send(payload=source())

    async def execute(self):
        with pytest.raises(PayloadError, match="disk gone"):
            await (await self.recv_from_agent()).payload.load()
        assert not (await self.recv_from_agent()).success

    await stage.play(execute, host)


async def test_a_capability_that_reads_nothing_holds_back_only_its_own_handler(stage):
    sent = 0

    async def flood(task):
        nonlocal sent
        while True:
            await task.send(payload=bytes(MIB))
            sent += MIB

    stalled = await stage.start(forever, flood)
    for _ in range(50):
        assert (await stage.run("ping")).state == "succeeded"
    assert 0 < sent <= MAX_WINDOW
    await stage.client.cancel(stalled.id)
    assert (await stage.client.wait(stalled.id, timeout=30)).state == "cancelled"
