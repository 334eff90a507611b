import asyncio
import inspect
import time

import pytest

from consortium.server.settings import Limits
from tests.server.rig import Rig


def block_until_named(caplog):
    deadline = time.monotonic() + 20
    while "has blocked" not in caplog.text and time.monotonic() < deadline:
        time.sleep(0.01)
    time.sleep(0.2)


@pytest.mark.parametrize("in_a_subtask", [False, True])
async def test_a_blocking_capability_is_named_once(caplog, in_a_subtask):
    lines = []

    async def blocker():
        lines.append(inspect.currentframe().f_lineno + 1)
        block_until_named(caplog)

    async def execute(_):
        await (asyncio.create_task(blocker()) if in_a_subtask else blocker())

    async with Rig(limits=Limits(blocked_loop=0.05)) as rig:
        task = await rig.play(execute)
    (message,) = [each for each in caplog.messages if "in blocker" in each]
    assert "The capability scripted has blocked" in message
    assert task.id in message
    assert f'{__file__}", line {lines[0]}, in blocker' in message


async def test_a_capability_is_not_blamed_for_what_others_do(caplog):
    async def host(task):
        time.sleep(1)
        await task.send()

    async with Rig(limits=Limits(blocked_loop=0.3)) as rig:
        await rig.play(host=host)
    assert "has blocked" not in caplog.text
