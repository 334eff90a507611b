"""`self.event_logger`, live output and operator input."""

import asyncio

import pytest
import pytest_asyncio

from consortium.framework.agents import Success
from tests.processes import async_wait_until
from tests.stage import Stage, echo, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Stage() as stage:
        yield stage


KINDS = ["success", "info", "failure", "warning", "error", "artifact"]


async def test_each_method_logs_its_kind_and_leaves_the_outcome_alone(stage):
    async def execute(self):
        for kind in KINDS:
            assert getattr(self.event_logger, kind)(kind, {"n": 1}) is None
            getattr(self.event_logger, kind)(message=kind, data={"n": 2})
            getattr(self.event_logger, kind)()

    task = await stage.play(execute)
    assert [(event.type, event.message, event.data) for event in task.events] == [
        (kind.upper(), *rest)
        for kind in KINDS
        for rest in [(kind, {"n": 1}), (kind, {"n": 2}), ("", {})]
    ]
    times = [event.time for event in task.events]
    assert times == sorted(times)
    assert task.artifacts == []


async def test_data_is_captured_at_the_call(stage):
    async def execute(self):
        data = {"seen": [1]}
        self.event_logger.info(data=data)
        self.event_logger.update_progress(data=data)
        data["seen"].append(2)

    task = await stage.play(execute)
    assert task.events[0].data == task.progress.data == {"seen": [1]}


@pytest.mark.parametrize(("given", "shown"), [(-5, 0), (42.5, 42.5), (250, 100), (None, None)])
async def test_progress_is_overwritten_clamped_and_never_in_the_timeline(stage, given, shown):
    async def execute(self):
        for n in range(1000):
            self.event_logger.update_progress(n / 10, "earlier")
        self.event_logger.update_progress(percent_complete=given, message="now", data={"a": 1})
        await forever(self)

    task = await stage.start(execute)

    async def progress():
        return (await stage.client.get_task(task.id)).progress

    live = await async_wait_until(progress)
    assert (live.percent_complete, live.message, live.data) == (shown, "now", {"a": 1})
    await stage.client.cancel(task.id)
    assert (await stage.client.wait(task.id)).events == []


async def test_events_are_followed_live(stage):
    seen = asyncio.Event()

    async def execute(self):
        self.event_logger.info("before")
        await seen.wait()
        self.event_logger.info("after")

    messages = []
    async for event in stage.client.follow((await stage.start(execute)).id):
        messages.append(event.message)
        seen.set()
    assert messages == ["before", "after"]


async def test_all_events_are_stored_before_the_end_is_reported(stage):
    async def execute(self):
        for n in range(2000):
            self.event_logger.info(str(n))
        raise RuntimeError("after the events")

    task = await stage.play(execute, ends="errored")
    await stage.restart_server()
    stored = await stage.client.get_task(task.id)
    assert [event.message for event in stored.events] == [str(n) for n in range(2000)]
    assert stored == task


async def test_output_is_watched_live_and_kept_in_the_result(stage):
    seen = asyncio.Event()

    async def execute(self):
        await self.write_output("one ")
        await seen.wait()
        await self.write_output(b"two")
        await self.write_output("oops", "stderr")
        return Success(data={"mine": 1})

    streams = {"stdout": b"", "stderr": b""}
    async for update in stage.client.watch((await stage.start(execute)).id):
        for output in update.output:
            streams[output.stream] += output.data
            seen.set()
    assert streams == {"stdout": b"one two", "stderr": b"oops"}
    assert ended(update.task).data == {"mine": 1, "stdout": "one two", "stderr": "oops"}


async def test_the_operator_speaks_to_the_capability(stage):
    async def execute(self):
        with pytest.raises(TimeoutError):
            await self.recv_from_operator(timeout=0)
        listening.set()
        first, second = await self.recv_from_operator(), await self.recv_from_operator()
        assert (first.data, first.payload) == ({"n": 1}, None)
        assert (second.data, second.payload.data) == ({}, b"raw")

    listening = asyncio.Event()
    task = await stage.start(execute)
    await listening.wait()
    await stage.client.send_input(task.id, [{"n": 1}, b"raw"])
    ended(await stage.client.wait(task.id))


async def test_operator_input_is_forwarded_to_the_handler(stage):
    async def execute(self):
        forwarding = asyncio.create_task(self.forward_operator_input())
        try:
            assert [(await self.recv_from_agent()).data["n"] for _ in range(200)] == [*range(200)]
        finally:
            forwarding.cancel()

    task = await stage.start(execute, echo)
    await stage.client.send_input(task.id, [{"n": n} for n in range(200)])
    ended(await stage.client.wait(task.id))
