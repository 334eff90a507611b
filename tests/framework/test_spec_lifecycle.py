"""From `execute` to the task's final state."""

import asyncio
import uuid

import pytest
import pytest_asyncio

from consortium.agent import handler
from consortium.framework.agents import (
    Agent,
    BaseAgentCapability,
    Failure,
    Success,
    SupportedOS,
    Task,
    TaskLaunchMessageModel,
    request_response_capability,
)
from consortium.framework.options import SingleValueOption
from consortium.framework.signal_exceptions import AgentCapabilityLaunchError
from consortium.testing import Harness
from tests.processes import async_wait_until
from tests.stage import Stage, UnprintableError, chunks, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@handler("mirror")
async def mirror(task):
    await task.send(task.arguments)


class Described(BaseAgentCapability):
    name = "described"
    description = "Tells what lives on self."
    authors = frozenset({"Ada"})
    supported_oses = SupportedOS.DESKTOP
    mitre_attack_techniques = ("T1082",)
    options = (
        SingleValueOption(name="needed", required=True),
        SingleValueOption(name="filled", value_type=int, default_value=3),
        SingleValueOption(name="absent"),
    )

    async def on_launch(self, any_name_will_do):
        any_name_will_do.command = "mirror"
        return any_name_will_do

    async def on_execute(self):
        return Success(
            data={
                "received": (await self.recv_from_agent()).data,
                "class": [self.name, self.description, self.requires_admin, *self.authors],
                "oses": sorted(self.supported_oses),
                "options": {key: option.name for key, option in self.options.items()},
                "techniques": [each.name for each in self.mitre_attack_techniques],
            }
        )


class Wrapping(BaseAgentCapability):
    name = "wrapping"

    async def execute(self, task_launch_message):
        task_launch_message.command = "ping"
        result = await super().execute(task_launch_message)
        return Failure(message=f"execute returned {type(result).__name__}")


OnPhones = request_response_capability(
    name="on-phones", command="mirror", supported_oses=SupportedOS.MOBILE
)
AsAdmin = request_response_capability(name="as-admin", command="mirror", requires_admin=True)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    async with Stage([Described, Wrapping, OnPhones], [mirror]) as stage:
        yield stage


async def test_launch_then_sending_then_execute(stage):
    steps = []

    async def launch(self, message):
        assert self.task_launch_message is None
        await asyncio.sleep(0)
        steps.append("on_launch")
        return message

    async def host(task):
        steps.append("handler")
        await task.send()

    async def execute(self):
        await self.recv_from_agent()
        steps.append("on_execute")

    await stage.play(execute, host, launch)
    assert steps == ["on_launch", "handler", "on_execute"]


async def test_execute_returns_the_result(stage):
    assert ended(await stage.run("wrapping"), "failed").message == "execute returned Success"


async def test_on_launch_changes_what_is_sent_but_not_what_was_submitted(stage):
    async def launch(self, message):
        assert isinstance(message, TaskLaunchMessageModel)
        assert (message.task_id, message.command) == (self.task.id, "scripted")
        message.arguments["added"] = [1]
        message.data = {"raw": b"\xff"}
        message.payload = b"body"
        return message

    async def host(task):
        await task.send({"added": task.arguments["added"], **task.data}, payload=task.payload)

    async def execute(self):
        reply = await self.recv_from_agent()
        assert (reply.data, reply.payload.data) == ({"added": [1], "raw": b"\xff"}, b"body")
        assert "added" not in self.task.arguments
        sent = self.task_launch_message
        assert (sent.arguments["added"], sent.payload.data) == ([1], b"body")

    assert list((await stage.play(execute, host, launch)).arguments) == ["script"]


async def test_on_launch_strips_an_argument_and_aims_at_another_handler(stage):
    async def launch(self, message):
        message.arguments.pop("script")
        message.command = "mirror"
        return message

    task = await stage.play(launch=launch)
    assert task.data == {}
    assert "script" in task.arguments


async def test_a_denied_launch_sends_nothing(stage):
    reached = []

    async def launch(self, message):
        raise AgentCapabilityLaunchError("Not today.")

    async def note(_):
        reached.append(True)

    task = await stage.play(note, note, launch, ends="denied")
    ended(await stage.run("ping"))
    assert (task.message, reached) == ("Not today.", [])


@pytest.mark.parametrize("returned", [None, {"command": "ping"}])
async def test_on_launch_must_return_a_launch_message(stage, returned):
    async def launch(self, message):
        return returned

    task = await stage.play(launch=launch, ends="errored")
    assert "on_launch must return a TaskLaunchMessageModel" in task.message


@pytest.mark.parametrize("method", ["recv_from_agent", "send_to_agent", "send_and_recv_from_agent"])
async def test_on_launch_cannot_talk_to_the_agent(stage, method):
    async def launch(self, message):
        await getattr(self, method)()

    assert "on_launch" in (await stage.play(launch=launch, ends="errored")).message


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("command", 7),
        ("command", ""),
        ("arguments", ["a"]),
        ("arguments", {"a": object()}),
        ("data", {1: 2}),
        ("payload", "text"),
        ("task_id", uuid.UUID(int=1)),
    ],
)
async def test_what_on_launch_returns_is_validated_again(stage, field, value):
    async def launch(self, message):
        setattr(message, field, value)
        return message

    assert (await stage.play(launch=launch, ends="errored")).started_at is None


async def test_on_launch_waits_for_the_agent(fleet, tmp_path):
    marker = tmp_path / "launched"
    (tmp_path / "marked.py").write_text(
        "from pathlib import Path\n"
        "from consortium.framework.agents import request_response_capability\n"
        "Marked = request_response_capability(name='marked', command='ping', on_launch=\n"
        f"    lambda _, message: Path({str(marker)!r}).touch() or message)\n"
    )
    fleet.start_server("--capabilities", tmp_path)
    agent, client = fleet.add_agent("web1"), fleet.client()
    agent.stop()
    await async_wait_until(lambda: not client.get_agent("web1").online)
    task = client.submit("web1", "marked", queue_for=60)
    assert (client.get_task(task.id).state, marker.exists()) == ("queued", False)
    agent.start()
    ended(client.wait(task.id))
    assert marker.exists()


@pytest.mark.parametrize(("success", "state"), [(True, "succeeded"), (False, "failed")])
async def test_by_default_the_first_reply_is_the_result(stage, success, state):
    async def host(task):
        await task.send({"n": 1}, success=success, message="first")
        await task.send({"n": 2}, message="second")

    task = await stage.play(host=host, ends=state)
    assert (task.message, task.data) == ("first", {"n": 1})


@pytest.mark.parametrize(
    ("result", "state", "message", "data"),
    [
        (Success(message="yes", data={"raw": b"\0\xff"}), "succeeded", "yes", {"raw": b"\0\xff"}),
        (Failure(message="no", data={"exit_code": 1}), "failed", "no", {"exit_code": 1}),
        (None, "succeeded", "", {}),
    ],
)
async def test_the_result_decides_the_state(stage, result, state, message, data):
    async def execute(self):
        return result

    task = await stage.play(execute, ends=state)
    assert (task.message, task.data, task.traceback) == (message, data, None)


@pytest.mark.parametrize("result", [True, {}, "done", Success, Success(data={"a": {1, 2}})])
async def test_any_other_result_is_an_error(stage, result):
    async def execute(self):
        return result

    assert (await stage.play(execute, ends="errored")).message


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (KeyError("gone"), "KeyError: 'gone'"),
        (SystemExit("gone"), "SystemExit: gone"),
        (pytest.fail.Exception("gone"), "Failed: gone"),
        (ExceptionGroup("several", [OSError("gone")]), "OSError: gone"),
        (asyncio.CancelledError(), "cancelled by its own code"),
        (UnprintableError(), "UnprintableError"),
    ],
)
async def test_an_exception_keeps_its_traceback(stage, error, told):
    async def faulty_line(self):
        raise error

    task = await stage.play(faulty_line, ends="errored")
    assert told in task.message
    assert "faulty_line" in task.traceback


async def test_returning_closes_a_running_handler_and_keeps_the_outcome(stage):
    closed = asyncio.Event()

    async def host(task):
        await task.send(message="early")
        try:
            await forever(task)
        finally:
            closed.set()

    task = await stage.play(host=host)
    await asyncio.wait_for(closed.wait(), 30)
    assert ended(await stage.client.get_task(task.id)).message == "early"
    log = stage.agent_folder / "activity.jsonl"
    await async_wait_until(lambda: log.read_text().count(task.id) == 2)
    assert "finished" in [line for line in log.read_text().splitlines() if task.id in line][-1]


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_wrapped_payload_is_kept_as_an_artifact(stage, streamed):
    async def host(task):
        await task.send(payload=chunks(b"ab", b"cd") if streamed else b"abcd")

    [artifact] = (await stage.play(host=host)).artifacts
    assert (artifact.size, await stage.content(artifact)) == (4, b"abcd")


async def test_concurrent_tasks_share_nothing(stage):
    together = asyncio.Barrier(3)

    async def execute(self):
        assert self.task.state == {}
        self.mine = self.task.state["mine"] = self.task.id
        await together.wait()
        assert self.mine == self.task.state["mine"] == self.task.id

    await asyncio.gather(*(stage.play(execute) for _ in range(3)))


async def test_class_attributes_and_filled_arguments(stage):
    assert ended(await stage.run("described", {"needed": "007"})).data == {
        "received": {"needed": "007", "filled": 3},
        "class": ["described", "Tells what lives on self.", False, "Ada"],
        "oses": ["LINUX", "MACOS", "WINDOWS"],
        "options": {"needed": "needed", "filled": "filled", "absent": "absent"},
        "techniques": ["System Information Discovery"],
    }


async def test_the_declared_type_reads_text_and_refuses_the_rest(stage):
    task = ended(await stage.run("described", words=["needed=a=1e3", "filled=010"]))
    assert task.data["received"] == {"needed": "a=1e3", "filled": 10}
    for arguments, named in [({}, "needed"), ({"needed": "", "filled": "1"}, "filled")]:
        with pytest.raises(ValueError, match=named):
            await stage.run("described", arguments)


async def test_the_listing_shows_the_declaration(stage):
    listed = await stage.client.get_capability("described")
    assert list(listed.options["properties"]) == ["needed", "filled", "absent"]
    assert [each.id for each in listed.mitre_attack_techniques] == ["T1082"]
    assert listed.authors == ["Ada"]


async def test_self_agent_and_self_task(stage):
    known = await stage.client.label_agent(stage.agent_name, {"role": "web"})
    user = (await stage.client.server_info()).user

    async def execute(self):
        agent, task = self.agent, self.task
        assert isinstance(agent, Agent) and isinstance(task, Task)
        assert (str(agent.id), agent.name) == (known.id, stage.agent_name)
        assert agent.os in SupportedOS.DESKTOP
        assert (agent.is_admin, agent.labels) == (known.is_admin, {"role": "web"})
        assert agent.facts == known.facts != {}
        assert task.submitted_by == user
        agent.labels["role"] = "changed"
        return Success(message=str(task.id))

    task = await stage.play(execute)
    assert task.message == task.id
    assert (await stage.client.get_agent(stage.agent_name)).labels == {"role": "web"}


async def test_the_wrong_os_is_denied_with_nothing_sent(stage):
    task = ended(await stage.run("on-phones"), "denied")
    assert "ANDROID" in task.message.upper()
    assert task.started_at is None


@pytest.mark.parametrize(("admin", "state"), [(False, "denied"), (True, "succeeded")])
async def test_requires_admin(monkeypatch, admin, state):
    monkeypatch.setattr("consortium.agent.uplink.is_admin", lambda: admin)
    async with Harness([AsAdmin], [mirror]) as harness:
        task = ended(await harness.run("as-admin"), state)
    assert (task.started_at is not None) is admin
