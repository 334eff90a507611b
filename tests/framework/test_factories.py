import asyncio

import pytest
import pytest_asyncio

from consortium.agent import handler
from consortium.framework.agents import (
    BaseAgentCapability,
    Failure,
    Success,
    bidirectional_stream_capability,
    incoming_stream_capability,
    outgoing_stream_capability,
    request_response_capability,
    sequential_request_response_capability,
)
from consortium.framework.options import SingleValueOption
from consortium.framework.signal_exceptions import AgentCapabilityLaunchError
from consortium.testing import Harness
from tests.stage import ended

pytestmark = pytest.mark.asyncio(loop_scope="module")

LIMIT = {SingleValueOption(name="limit", value_type=int, default_value=1000)}


@handler("double")
async def double(task):
    """Says 1, then twice whatever it is told, and fails past its limit."""
    n = 1
    while n <= task.arguments["limit"]:
        await task.send({"n": n})
        n = 2 * (await task.recv()).data["n"]
    await task.send(success=False, message=f"{n} is too much")


@handler("lines")
async def lines(task):
    await task.send({"n": 1}, message="starting", payload=b"one\n")
    await task.send(payload=b"two\n")
    if task.arguments["limit"] < 2:
        raise OSError("cut short")


@handler("total")
async def total(task):
    size = 0
    while not (message := await task.recv()).data.get("end"):
        size += len(message.payload.data)
        if size > task.arguments["limit"]:
            return await task.send(success=False, message="full")
    return await task.send({"size": size})


@handler("upper")
async def upper(task):
    while not (message := await task.recv()).data.get("end"):
        await task.send(payload=message.payload.data.upper())


async def blocks(capability):
    for _ in range(100):
        yield b"a" * 50_000


async def broken_source(capability):
    yield b"a"
    raise OSError("source broke")


async def invert(capability, reply):
    await asyncio.sleep(0)
    return Failure(message=f"{capability.name} got {reply.data['n']}")


def deny(capability, message):
    raise AgentCapabilityLaunchError("no")


CAPABILITIES = [
    request_response_capability(name="double", options=LIMIT, description="Once."),
    request_response_capability(name="invert", command="double", options=LIMIT, on_response=invert),
    request_response_capability(name="deny", on_launch=deny),
    request_response_capability(name="impatient", command="total", timeout=0.01),
    sequential_request_response_capability(
        name="turns",
        command="double",
        options=LIMIT,
        turns=[{"n": 5}, lambda _, reply: {"n": reply.data["n"] + 1}],
    ),
    incoming_stream_capability(name="lines", options=LIMIT),
    incoming_stream_capability(
        name="until-two",
        command="lines",
        options=LIMIT,
        on_message=lambda _, m: Success(message="found") if m.payload.data == b"two\n" else None,
    ),
    outgoing_stream_capability(name="total", options=LIMIT, source=blocks),
    outgoing_stream_capability(name="broken", command="total", options=LIMIT, source=broken_source),
    bidirectional_stream_capability(name="upper", source=blocks),
]


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def harness():
    async with Harness(CAPABILITIES, [double, lines, total, upper]) as harness:
        yield harness


@pytest.mark.parametrize(
    ("name", "arguments", "state", "message", "data"),
    [
        ("double", {}, "succeeded", "", {"n": 1}),
        ("double", {"limit": 0}, "failed", "1 is too much", {}),
        ("invert", {}, "failed", "invert got 1", {}),
        ("deny", {}, "denied", "no", {}),
        ("turns", {}, "succeeded", "", {"n": 22}),
        ("turns", {"limit": 5}, "failed", "10 is too much", {}),
        ("until-two", {}, "succeeded", "found", {}),
        ("total", {"limit": 5_000_000}, "succeeded", "", {"size": 5_000_000}),
        ("total", {}, "failed", "full", {}),
        ("broken", {}, "errored", "OSError: source broke", {}),
    ],
)
async def test_outcomes(harness, name, arguments, state, message, data):
    task = ended(await harness.run(name, arguments), state)
    assert (task.message, task.data) == (message, data)


async def test_a_reply_that_does_not_come_in_time(harness):
    assert "Timeout" in ended(await harness.run("impatient"), "errored").message


@pytest.mark.parametrize(("limit", "state"), [(2, "succeeded"), (1, "failed")])
async def test_an_incoming_stream_becomes_output_and_events(harness, limit, state):
    task = ended(await harness.run("lines", {"limit": limit}), state)
    assert task.data["stdout"] == "one\ntwo\n"
    assert [(event.message, event.data) for event in task.events] == [("starting", {"n": 1})]


async def test_both_directions_flow_at_once_past_any_window(harness):
    output = b""
    async for update in harness.client.watch((await harness.submit("upper")).id):
        output += b"".join(each.data for each in update.output)
    ended(update.task)
    assert output == b"A" * 5_000_000


async def test_each_factory_returns_a_class_that_can_be_derived_from():
    assert all(issubclass(each, BaseAgentCapability) for each in CAPABILITIES)

    class Derived(CAPABILITIES[0]):
        name = "derived"

    assert (Derived.description, list(Derived.options)) == ("Once.", ["limit"])


@pytest.mark.parametrize(
    ("keywords", "named"), [({}, "name"), ({"name": "a", "optoins": ()}, "optoins")]
)
async def test_a_wrong_keyword_is_named(keywords, named):
    with pytest.raises(TypeError, match=named):
        request_response_capability(**keywords)
