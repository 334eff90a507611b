import asyncio

from consortium.agent.uplink import Uplink
from consortium.testing import Harness


async def test_a_stop_is_heard_when_the_link_is_lost_in_the_same_instant(monkeypatch):
    run, started = Uplink.run, []

    async def noted(uplink):
        started.append((uplink, asyncio.current_task()))
        await run(uplink)

    monkeypatch.setattr(Uplink, "run", noted)
    async with Harness():
        [(uplink, linking)] = started
        uplink._link.lost.set()
        linking.cancel()
        await asyncio.wait([linking], timeout=5)
        assert linking.cancelled()
