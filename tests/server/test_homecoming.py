import asyncio
import time

import pytest

from consortium.server.settings import Limits
from tests.server.rig import Rig
from tests.stage import ended

GRACE = 2.0


class Outage(Rig):
    async def restart_without_the_agent(self):
        await self._server_stack.aclose()
        await self._agent_stack.aclose()
        await self._start_server()


async def test_each_returning_agent_renews_the_wait_for_the_rest():
    async with Outage(limits=Limits(restart_grace=GRACE)) as rig:
        straggler = await rig.enrol("straggler")
        roster = rig.server.resources.roster
        roster.see(roster.by_id[straggler.agent_id], online=True)
        await rig.restart_without_the_agent()
        task = await rig.client.submit("straggler", "ping")
        await asyncio.sleep(GRACE / 10)
        before_return = time.monotonic()
        await rig.restart_agent()
        ended(await rig.client.wait(task.id, timeout=30), "expired")
        assert time.monotonic() - before_return > GRACE - 0.01


async def test_an_agent_that_dropped_just_before_a_restart_is_waited_for():
    async with Outage() as rig:
        straggler = await rig.enrol("straggler")
        roster = rig.server.resources.roster
        roster.see(roster.by_id[straggler.agent_id], online=False)
        await rig.restart_without_the_agent()
        task = await rig.client.submit("straggler", "ping")
        with pytest.raises(TimeoutError):
            await rig.client.wait(task.id, timeout=0.2)
