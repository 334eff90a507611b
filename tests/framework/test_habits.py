"""Ways of writing a capability or a handler that the manual neither shows nor forbids."""

import asyncio

import pytest
import pytest_asyncio

from consortium.framework.agents import BaseAgentCapability, Failure, Success
from consortium.framework.signal_exceptions import PayloadError, TaskStreamClosedError
from consortium.testing import Limits
from tests.stage import Stage, chunks, echo, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


class Prepared(BaseAgentCapability):
    name = "prepared"

    def __init__(self):
        self.event_logger.info(self.agent.name)

    async def on_launch(self, task_launch_message):
        message = task_launch_message.model_copy(update={"command": "ping"})
        return await super().on_launch(task_launch_message=message)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Stage([Prepared], limits=Limits(events_per_task=50)) as stage:
        yield stage


async def test_an_init_of_its_own_can_use_what_lives_on_self(stage):
    task = ended(await stage.run("prepared"))
    assert [event.message for event in task.events] == [stage.agent_name]


async def test_a_message_is_dumped_and_copied_as_with_pydantic(stage):
    async def execute(self):
        reply = await self.send_and_recv_from_agent({"n": [1]})
        reply.model_copy(deep=True).data["n"].append(2)
        reply.model_dump()["data"]["n"].append(3)
        return Success(data=reply.model_copy(update={"message": "new"}).model_dump())

    data = (await stage.play(execute, echo)).data
    assert (data["data"], data["message"]) == ({"n": [1]}, "new")


async def test_a_loop_of_polls_lets_the_reply_in(stage):
    async def execute(self):
        await self.send_to_agent({"n": 1})
        for _ in range(1_000_000):
            try:
                return Success(await self.recv_from_agent(timeout=0))
            except TimeoutError:
                continue
        return Failure(message="Nothing else could run.")

    assert (await stage.play(execute, echo)).data == {"n": 1}


async def test_subclasses_of_scalars_travel_as_plain_values(stage):
    data = {
        kind.__name__: type("Sub", (kind,), {})(value)
        for kind, value in [(str, "a"), (int, 2), (float, 0.5)]
    }

    async def execute(self):
        return Success(await self.send_and_recv_from_agent(data))

    assert (await stage.play(execute, echo)).data == {"str": "a", "int": 2, "float": 0.5}


async def test_a_thread_can_log_events_and_progress(stage):
    async def execute(self):
        def work():
            self.event_logger.update_progress(40, "working")
            for n in range(3):
                self.event_logger.info(str(n))

        await asyncio.to_thread(work)
        return Failure()

    task = await stage.play(execute, ends="failed")
    assert [event.message for event in task.events] == ["0", "1", "2"]
    assert task.progress.percent_complete == 40


async def test_a_thread_hears_of_the_limit_on_events(stage):
    async def execute(self):
        for _ in range(52):
            await asyncio.to_thread(self.event_logger.info, "one more")

    assert "at most 50 events" in (await stage.play(execute, ends="errored")).message


async def test_the_rest_of_a_stream_is_not_kept_as_if_it_were_all(stage):
    async def execute(self):
        reply = await self.recv_from_agent()
        assert await anext(aiter(reply.payload)) == b"first"
        return Success(reply)

    async def host(task):
        await task.send(payload=chunks(b"first", b"second"))

    assert (await stage.play(execute, host)).artifacts == []


@pytest.mark.parametrize(("raises", "cause"), [(True, "boom"), (False, "handler returned")])
async def test_a_handler_that_ends_breaks_off_the_stream_of_its_subtask(stage, raises, cause):
    started, sending = asyncio.Event(), []

    async def stalling():
        yield b"first"
        started.set()
        await forever(None)

    async def host(task):
        sending.append(asyncio.create_task(task.send(payload=stalling())))
        await started.wait()
        if raises:
            raise ValueError("boom")

    async def execute(self):
        with pytest.raises(PayloadError, match=cause):
            await (await self.recv_from_agent()).payload.load()
        if raises:
            assert (await self.recv_from_agent()).message == "ValueError: boom"

    await stage.play(execute, host)
    sending[0].cancel()


async def test_a_handler_that_has_returned_can_send_no_more(stage):
    contexts = []

    async def host(task):
        contexts.append(task)

    await stage.play(host=host, ends="errored")
    with pytest.raises(TaskStreamClosedError, match="has returned"):
        await contexts[0].send({"late": True})


async def test_waiting_for_no_time_polls(stage):
    task = await stage.start(forever, forever)
    with pytest.raises(TimeoutError):
        await stage.client.wait(task.id, timeout=0)
    await stage.client.cancel(task.id)
    await stage.client.wait(task.id)
    ended(await stage.client.wait(task.id, timeout=0), "cancelled")
