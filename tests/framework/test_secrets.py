"""A secret option reaches the capability and its handler, and nothing that is kept or shown."""

import asyncio
import logging

import pytest

from consortium.agent import handler
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SECRET_MASK, SingleValueOption
from consortium.framework.signal_exceptions import AgentCapabilityLaunchError
from consortium.testing import Harness
from tests.processes import async_wait_until
from tests.stage import ended, forever, silent

SECRET = "correct-horse-7f3a9c"


def files_holding_it(harness):
    files = [path for path in harness.server_folder.parent.rglob("*") if path.is_file()]
    assert any(path.name == "activity.jsonl" for path in files)
    return [path for path in files if SECRET.encode() in path.read_bytes()]


class WithSecret(BaseAgentCapability):
    abstract = True
    options = (SingleValueOption(name="token", secret=True, maximum_length=30),)


async def test_a_secret_is_never_on_disk_in_the_clear_yet_survives_a_restart():
    saved, go = asyncio.Event(), asyncio.Event()

    @handler("sign-in")
    async def sign_in(task):
        await go.wait()
        await task.send(success=task.arguments == {"header": f"Bearer {SECRET}"})

    class SignIn(WithSecret):
        name = "sign-in"
        resumable = True

        async def on_launch(self, message):
            message.arguments = {"header": f"Bearer {message.arguments['token']}"}
            return message

        async def on_execute(self):
            if not saved.is_set():
                self.task.state["copy"] = self.task.arguments["token"]
                await self.checkpoint()
                saved.set()
            assert self.task.state["copy"] == self.task.arguments["token"] == SECRET
            return await super().on_execute()

    async with Harness([SignIn], [sign_in]) as harness:
        task = await harness.submit("sign-in", {"token": SECRET})
        await saved.wait()
        await harness.restart_server()
        assert task.arguments == {"token": SECRET_MASK}
        assert (await harness.client.get_task(task.id)).arguments == task.arguments
        assert files_holding_it(harness) == []
        go.set()
        assert ended(await harness.client.wait(task.id, timeout=30)).arguments == task.arguments
        await harness.restart_agent()
        assert files_holding_it(harness) == []


@handler("careless")
async def careless(task):
    raise OSError(f"refused {task.arguments['token']}")


async def test_a_secret_is_masked_in_output_wherever_a_write_or_a_restart_splits_it():
    saved, filler = asyncio.Event(), "." * 300_000

    class Splitting(WithSecret):
        name = "splitting"
        resumable = True

        async def on_execute(self):
            if not saved.is_set():
                await self.write_output(filler)
                for cut in range(len(SECRET)):
                    await self.write_output(f"{SECRET[:3]} {SECRET[:cut]}")
                    await self.write_output(SECRET[cut:])
                await self.write_output(SECRET[:9])
                await self.checkpoint()
                saved.set()
                await asyncio.Event().wait()
            await self.write_output(SECRET[9:] + SECRET[:4])
            return Success()

    async with Harness([Splitting], [handler("splitting")(forever)]) as harness:
        task = await harness.submit("splitting", {"token": SECRET})
        await saved.wait()
        await harness.restart_server()
        updates = [update async for update in harness.client.watch(task.id)]
        ended(updates[-1].task)
        output = b"".join(each.data for update in updates for each in update.output).decode()
        assert output == filler + f"cor {SECRET_MASK}" * len(SECRET) + f"{SECRET_MASK}corr"
        assert files_holding_it(harness) == []


class Careless(WithSecret):
    name = "careless"
    options = (SingleValueOption(name="slip"),)

    async def on_launch(self, message):
        if message.arguments["slip"] == "denial":
            raise AgentCapabilityLaunchError(f"refused {message.arguments['token']}")
        return message

    async def on_execute(self):
        token, slip = self.task.arguments["token"], self.task.arguments["slip"]
        relayed = await super().on_execute()
        self.event_logger.info(f"using {token}", {"token": token})
        self.event_logger.update_progress(1, f"using {token}", {"token": token})
        await self.write_output(f"using {token}")
        if slip == "exception":
            raise ValueError(f"refused {token}")
        if slip == "result":
            return Success(message=f"refused {token}", data={"nested": [token.encode()]})
        return relayed


@pytest.mark.parametrize(
    ("slip", "state"),
    [("denial", "denied"), ("exception", "errored"), ("result", "succeeded"), ("host", "failed")],
)
async def test_a_secret_that_an_author_lets_slip_is_masked(slip, state, caplog):
    caplog.set_level(logging.DEBUG, "consortium")
    async with Harness([Careless], [careless]) as harness:
        task = ended(await harness.run("careless", {"token": SECRET, "slip": slip}), state)
        assert f"refused {SECRET_MASK}" in task.message
        assert SECRET not in repr([update async for update in harness.client.watch(task.id)])
        assert SECRET not in repr(task) + repr(await harness.client.list_tasks())
        await harness.run("ping")
        await harness.restart_agent()
        assert files_holding_it(harness) == []
    assert SECRET not in caplog.text


async def test_a_result_that_masking_makes_too_large_still_ends_its_task():
    class Swollen(WithSecret):
        name = "swollen"

        async def on_execute(self):
            return Success(data={"text": "z" * 1_000_000})

    async with Harness([Swollen], [handler("swollen")(silent)]) as harness:
        task = await harness.submit("swollen", {"token": "z"})
        assert "too large" in ended(await harness.client.wait(task.id, 30), "errored").message


async def test_a_refused_secret_is_not_quoted():
    async with Harness([Careless]) as harness:
        with pytest.raises(ValueError, match="token") as refusal:
            await harness.run("careless", {"token": SECRET * 2})
    assert SECRET not in str(refusal.value)


async def test_output_after_the_end_of_a_task_with_a_secret_is_withheld():
    started, go = asyncio.Event(), asyncio.Event()

    @handler("echo-late")
    async def echo_late(task):
        started.set()
        await go.wait()
        token = task.arguments["token"]
        await task.send({"token": token}, message=token, payload=token.encode())

    class EchoLate(WithSecret):
        name = "echo-late"

    async with Harness([EchoLate], [echo_late]) as harness:
        task = await harness.submit("echo-late", {"token": SECRET})
        await started.wait()
        await harness.restart_server()
        ended(await harness.client.wait(task.id, 30), "interrupted")
        go.set()

        async def late_events():
            events = (await harness.client.get_task(task.id)).events
            return [event.message for event in events] if len(events) == 2 else None

        assert "withheld" in (await async_wait_until(late_events))[0]
        await harness.restart_agent()
        assert files_holding_it(harness) == []
