import asyncio
import threading

import pytest

from consortium.agent import handler
from consortium.errors import InvalidRequestError
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption
from consortium.testing import Harness, run_capability
from tests.stage import ended, forever


class Greet(BaseAgentCapability):
    name = "greet"
    options = (SingleValueOption(name="who", default_value="world"),)

    async def on_execute(self):
        return Success(message=(await self.recv_from_agent()).message.title())


@handler("greet")
async def greet(task):
    await task.send(message=f"hello {task.arguments['who']}")


def test_run_capability_needs_no_event_loop():
    assert ended(run_capability(Greet, greet, {"who": "ada"})).message == "Hello Ada"


async def test_nothing_is_left_behind():
    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    async with Harness([Greet], [handler("greet")(forever)]) as harness:
        await harness.submit("greet")
        await harness.run("ping")
    assert not harness.server_folder.parent.exists()
    assert asyncio.all_tasks() == tasks
    new = set(threading.enumerate()) - threads
    assert [each.name for each in new if not each.name.startswith("asyncio")] == []


async def test_folders_load_and_their_handlers_are_allowed(tmp_path):
    (tmp_path / "both.py").write_text(
        "from consortium.agent import handler\n"
        "from consortium.framework.agents import request_response_capability\n"
        "Filed = request_response_capability(name='filed')\n"
        "@handler('filed')\nasync def filed(task):\n    await task.send(message='here')\n"
    )
    async with Harness(tmp_path, [str(tmp_path), greet]) as harness:
        assert ended(await harness.run("filed")).message == "here"


@pytest.mark.parametrize("side", ["capabilities", "handlers"])
async def test_a_broken_file_fails_the_start(tmp_path, side):
    (tmp_path / "broken.py").write_text("\n1 / 0\n")
    with pytest.raises(InvalidRequestError, match=r"broken\.py:2: ZeroDivisionError"):
        async with Harness(**{side: tmp_path}):
            pass


def test_an_undecorated_handler_is_explained():
    with pytest.raises(TypeError, match="@handler"):
        Harness(handlers=[forever])


async def test_a_restarted_agent_interrupts_its_task_and_takes_new_ones():
    starts = asyncio.Queue()

    @handler("greet")
    async def stuck(task):
        starts.put_nowait(task.id)
        await forever(task)

    async with Harness([Greet], [stuck]) as harness:
        task = await harness.submit("greet")
        await starts.get()
        await harness.restart_agent()
        ended(await harness.client.wait(task.id, timeout=30), "interrupted")
        ended(await harness.run("ping"))
    assert starts.empty()
