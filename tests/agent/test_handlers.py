"""The handler API, on the real runtime."""

import asyncio

import pytest
import pytest_asyncio

from consortium.agent import TaskStreamClosedError, handler
from consortium.framework.agents import BaseAgentCapability, Success, request_response_capability
from consortium.testing import Harness
from tests.stage import Stage, UnprintableError, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    aimed = [request_response_capability(name=name) for name in ("uninstalled", "forbidden")]
    async with Stage(aimed, allow=["uninstalled"]) as stage:
        yield stage


async def test_a_handler_sends_and_receives(stage):
    async def host(task):
        for n in range(3):
            await task.send(data={"n": n})
        answer = await task.recv(timeout=30)
        about = {"id": str(task.id), "by": task.submitted_by}
        await task.send(about, message=f"got {answer.data} and {answer.payload.data}")

    async def execute(self):
        total = sum([(await self.recv_from_agent()).data["n"] for _ in range(3)])
        return Success(await self.send_and_recv_from_agent({"sum": total}, b"x"))

    task = await stage.play(execute, host)
    assert task.message == "got {'sum': 3} and b'x'"
    assert task.data == {"id": task.id, "by": task.submitted_by}


async def test_a_timeout_in_recv_loses_nothing(stage):
    async def host(task):
        with pytest.raises(TimeoutError):
            await task.recv(timeout=0.01)
        await task.send()
        await task.send((await task.recv()).data)

    async def execute(self):
        assert (await self.recv_from_agent()).success
        assert (await self.send_and_recv_from_agent({"n": 1})).data == {"n": 1}

    await stage.play(execute, host)


async def test_what_a_capability_sent_last_is_read_before_its_end_is_told(stage):
    outcome = asyncio.Future()

    async def host(task):
        heard = []
        try:
            while True:
                heard.append((await task.recv()).data)
        except TaskStreamClosedError:
            outcome.set_result(heard)

    async def execute(self):
        await self.send_to_agent({"last": "words"})

    await stage.play(execute, host)
    assert await asyncio.wait_for(outcome, 30) == [{"last": "words"}]


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (OSError("no disk"), "OSError: no disk"),
        (SystemExit(3), "SystemExit: 3"),
        (pytest.fail.Exception("no disk"), "Failed: no disk"),
        (asyncio.CancelledError(), "CancelledError"),
        (UnprintableError(), "UnprintableError"),
    ],
)
async def test_an_exception_arrives_as_a_failure_after_what_was_sent(stage, error, told):
    async def host(task):
        await task.send(message="before")
        raise error

    async def execute(self):
        before, last = await self.recv_from_agent(), await self.recv_from_agent()
        assert (before.success, before.message) == (True, "before")
        assert (last.success, last.message) == (False, told)

    await stage.play(execute, host)
    ended(await stage.run("ping"))


async def test_a_handler_that_says_nothing_leaves_no_task_waiting(stage):
    assert "handler" in (await stage.play(ends="errored")).message


@pytest.mark.parametrize("state", ["cancelled", "timed_out"])
async def test_a_stopped_handler_cleans_up_before_the_task_ends(stage, state):
    started, cleaned = asyncio.Event(), []

    async def host(task):
        started.set()
        try:
            await forever(task)
        except asyncio.CancelledError:
            await stage.run("ping")
            cleaned.append(True)
            raise

    task = await stage.start(host=host, timeout=1 if state == "timed_out" else None)
    await started.wait()
    if state == "cancelled":
        await stage.client.cancel(task.id)
    ended(await stage.client.wait(task.id, timeout=30), state)
    assert cleaned


async def test_the_policy_denies_what_the_owner_has_not_allowed(stage):
    assert "policy" in ended(await stage.run("forbidden"), "denied").message
    task = await stage.run("download", {"source": __file__})
    assert "'download'" in ended(task, "denied").message
    for name in ("ping", "facts"):
        ended(await stage.run(name))


async def test_a_handlers_own_check_is_bound_by_the_policy(stage):
    async def host(task):
        task.policy.check_command(command=None, argv=["reboot"], env=None, cwd=None)
        await task.send()

    policy = stage.agent_folder / "policy.toml"
    original = policy.read_text()
    await stage.play(host=host)
    policy.write_text(f'{original}\n[scripted]\nargv = [["uptime"]]\n')
    try:
        assert "reboot" in (await stage.play(host=host, ends="denied")).message
    finally:
        policy.write_text(original)


async def test_a_handler_that_is_not_installed_is_named(stage):
    assert "'uninstalled'" in ended(await stage.run("uninstalled"), "failed").message


async def test_a_handler_is_a_named_coroutine_function():
    with pytest.raises(TypeError, match="needs a name"):
        handler(forever)
    with pytest.raises(TypeError, match="async def"):
        handler("plain")(lambda task: None)


async def test_a_missing_handler_fails_a_capability_that_reads_nothing():
    class Unread(BaseAgentCapability):
        name = "unread"

        async def on_execute(self):
            return None

    async with Harness([Unread], allow=["unread"]) as harness:
        assert "No handler named 'unread'" in ended(await harness.run("unread"), "failed").message
