"""Whatever passes a limit or goes wrong ends its own task, says why, and disturbs no other."""

import asyncio
from pathlib import Path

import pytest
import pytest_asyncio

from consortium.framework.agents import Success
from consortium.protocol.limits import MAX_DATA, MAX_DEPTH, MAX_LAUNCH_PAYLOAD
from consortium.testing import Limits
from tests.stage import Stage, echo, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared_stage():
    async with Stage(limits=Limits(events_per_task=50, artifacts_per_task=3)) as stage:
        yield stage


@pytest_asyncio.fixture(loop_scope="module")
async def stage(shared_stage):
    """Runs a bystander's conversation from before the test until after it, on one link."""
    talking, finish = asyncio.Event(), asyncio.Event()

    async def bystander(self):
        await self.send_and_recv_from_agent()
        talking.set()
        await finish.wait()
        assert (await self.send_and_recv_from_agent({"n": 1})).data == {"n": 1}

    playing = asyncio.create_task(shared_stage.play(bystander, echo))
    await talking.wait()
    status = shared_stage.agent_folder / "status.json"
    linked_at = status.stat().st_mtime_ns
    yield shared_stage
    finish.set()
    await playing
    assert status.stat().st_mtime_ns == linked_at


def nested(depth):
    data = {}
    for _ in range(depth - 1):
        data = {"a": data}
    return data


def circular():
    data = {}
    data["self"] = data
    return data


BAD_DATA = pytest.mark.parametrize(
    ("data", "cause"),
    [
        pytest.param(nested(MAX_DEPTH + 1), "nested deeper", id="deep"),
        pytest.param(circular(), "nested deeper", id="circular"),
        pytest.param({"a": bytes(MAX_DATA)}, "too large", id="large"),
        pytest.param({"a": 2**64}, "64 bits", id="integer"),
        pytest.param({"a": float("nan")}, "nan", id="nan"),
        pytest.param({"a": "\udcff"}, "Unicode", id="surrogate"),
        pytest.param({"a": object()}, "object", id="object"),
        pytest.param(["a"], "dict", id="list"),
    ],
)


@BAD_DATA
async def test_bad_data_from_a_handler(stage, data, cause):
    async def host(task):
        await task.send(data)

    assert cause in (await stage.play(host=host, ends="failed")).message


@BAD_DATA
@pytest.mark.parametrize("way", ["send", "event", "result"])
async def test_bad_data_from_a_capability(stage, data, cause, way):
    async def execute(self):
        if way == "send":
            await self.send_to_agent(data)
        elif way == "event":
            self.event_logger.info(data=data)
        return Success(data=data) if way == "result" else None

    assert cause in (await stage.play(execute, ends="errored")).message


@BAD_DATA
async def test_bad_arguments_from_a_client(stage, data, cause):
    with pytest.raises(ValueError, match=cause):
        await stage.run("ping", data)


@pytest.mark.parametrize(
    "data", [nested(MAX_DEPTH), {"a": bytes(MAX_DATA - 100)}], ids=["deep", "large"]
)
async def test_data_just_within_the_limits_goes_all_the_way(stage, data):
    async def execute(self):
        return Success(await self.send_and_recv_from_agent(data))

    assert (await stage.play(execute, echo)).data == data


async def test_a_launch_payload_has_a_limit(stage):
    async def launch(self, message):
        message.payload = bytes(MAX_LAUNCH_PAYLOAD + 1)
        return message

    assert "4 MiB" in (await stage.play(launch=launch, ends="errored")).message


async def test_events_have_a_limit(stage):
    async def execute(self):
        for n in range(1000):
            self.event_logger.info(str(n))

    task = await stage.play(execute, ends="errored")
    assert [event.message for event in task.events] == [str(n) for n in range(50)]
    assert "at most 50 events" in task.message


async def test_artifacts_have_a_limit(stage):
    async def execute(self):
        for n in range(4):
            await self.services.artifacts.store(str(n), b"x")

    task = await stage.play(execute, ends="errored")
    assert len(task.artifacts) == 3
    assert "at most 3 artifacts" in task.message


@pytest.mark.parametrize(
    "name", [7, None, Path("a"), "\udcff", "a\0b", "", "a" * 100_000], ids=range(7)
)
async def test_an_odd_artifact_name_is_stored_or_refused(stage, name):
    async def execute(self):
        await self.services.artifacts.store(name, b"x")

    task = await stage.client.wait((await stage.start(execute)).id, timeout=30)
    assert len(task.artifacts) == (task.state == "succeeded")
    assert await stage.client.get_task(task.id) == task


async def test_a_capability_that_never_returns_is_timed_out(stage):
    await stage.play(forever, forever, ends="timed_out", timeout=0.05)


async def test_a_capability_that_outlives_its_handler_is_timed_out(stage):
    await stage.play(forever, ends="timed_out", timeout=0.05)


async def test_an_on_launch_that_never_returns_can_be_cancelled(stage):
    entered = asyncio.Event()

    async def launch(self, message):
        entered.set()
        await forever(self)

    task = await stage.start(launch=launch)
    await entered.wait()
    await stage.client.cancel(task.id)
    ended(await stage.client.wait(task.id, timeout=30), "cancelled")
