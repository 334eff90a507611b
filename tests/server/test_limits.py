import asyncio
from functools import partial

import pytest

from consortium.agent import handler
from consortium.errors import LimitError
from consortium.framework.agents import BaseAgentCapability
from consortium.server.settings import Limits
from consortium.testing import harness
from tests.processes import async_wait_until
from tests.server.rig import Rig, held, nothing

KIB, MIB = 1 << 10, 1 << 20


async def test_running_and_queued_tasks_of_an_agent():
    release, wait = held()
    async with Rig(limits=Limits(running_per_agent=2, queued_per_agent=3)) as rig:
        await rig.enrol("other")
        tasks = [await rig.start(wait) for _ in range(5)]
        with pytest.raises(LimitError, match="queue of test-agent is full, at 3 tasks"):
            await rig.client.submit_many("*", "ping", queue_for=60)
        states = [task.state for task in reversed(await rig.client.list_tasks())]
        assert states == ["running"] * 2 + ["queued"] * 3
        assert (await rig.client.submit("other", "ping", queue_for=60)).state == "queued"
        release.set()
        assert {(await rig.client.wait(task.id)).state for task in tasks} == {"succeeded"}
        await rig.play(nothing)


@pytest.mark.parametrize("limits", [Limits(events_per_task=4), Limits(event_bytes_per_task=4500)])
async def test_events(limits):
    async def execute(self):
        while True:
            self.event_logger.info("x" * 1000)

    async with Rig(limits=limits) as rig:
        task = await rig.play(execute, ends="errored")
    assert "A task has at most" in task.message
    assert len(task.events) == 4


async def test_artifacts_of_a_task():
    async def execute(self):
        for name in "abc":
            await self.services.artifacts.store(name, b"1")

    async with Rig(limits=Limits(artifacts_per_task=2)) as rig:
        task = await rig.play(execute, ends="errored")
    assert "at most 2 artifacts" in task.message
    assert [each.complete for each in task.artifacts] == [True, True]


async def test_artifact_space_is_counted_across_a_restart_and_freed_by_deletion():
    async def execute(self):
        await self.services.artifacts.store("a", bytes(2 * KIB))

    async with Rig(limits=Limits(artifact_space=4 * KIB)) as rig:
        first = await rig.client.put_artifact("a", bytes(3 * KIB))
        await rig.restart_server()
        with pytest.raises(LimitError, match=r"artifact space of 4\.0 KiB is full"):
            await rig.client.put_artifact("b", bytes(2 * KIB))
        assert "artifact_space" in (await rig.play(execute, ends="errored")).message
        await rig.client.delete_artifact(first.id)
        await rig.play(execute)


class Hoarder(BaseAgentCapability):
    name = "hoarder"
    resumable = True

    async def on_execute(self):
        while True:
            await self.recv_from_agent()


async def test_the_spill_of_a_capability_that_takes_no_checkpoint():
    @handler("hoarder")
    async def flood(task):
        while True:
            await task.send(payload=bytes(64 * KIB))

    async with Rig([Hoarder], [flood], limits=Limits(spill_per_task=MIB)) as rig:
        task = await rig.run("hoarder")
        assert task.state == "errored"
        assert "more than 1.0 MiB with no checkpoint" in task.message
        await async_wait_until(lambda: not list((rig.server_folder / "spill").iterdir()))


async def test_at_its_spool_quota_a_handler_waits_and_loses_nothing(monkeypatch):
    monkeypatch.setattr(harness, "AgentService", partial(harness.AgentService, spool_quota=MIB))
    release, wait = held()
    sent, received = [], []

    async def host(task):
        sent.append("started")
        await wait(task)
        for number in range(100):
            await task.send({"n": number}, payload=bytes(64 * KIB))
            sent.append(number)

    class Counter(Hoarder):
        async def on_execute(self):
            received[:] = [(await self.recv_from_agent()).data["n"] for _ in range(100)]

    async with Rig([Counter], [handler("hoarder")(host)]) as rig:
        task = await rig.submit("hoarder")
        await async_wait_until(lambda: sent)
        await rig._server_stack.aclose()
        runtime = rig._agent.runtime
        await async_wait_until(lambda: runtime.socket is None)
        release.set()
        (line,) = runtime.lines.values()
        await async_wait_until(lambda: runtime.journal.spool_free <= 0 and not line.has_room())
        await asyncio.sleep(0)
        assert len(sent) < 30
        (spool,) = runtime.journal.spool_folder.iterdir()
        assert MIB <= spool.stat().st_size < 1.5 * MIB
        await rig._start_server()
        assert (await rig.client.wait(task.id)).state == "succeeded"
    assert received == list(range(100))


async def test_an_ended_task_lets_go_of_its_payloads_without_a_collection():
    @handler("flood")
    async def flood(task):
        await task.send(payload=bytes(100_000))

    class Flood(BaseAgentCapability):
        name = "flood"

        async def on_execute(self):
            await self.recv_from_agent()
            lines.append(self._task_runtime._run.line)
            assert lines[0].unacked

    lines = []
    async with Rig([Flood], [flood]) as rig:
        assert (await rig.run("flood")).state == "succeeded"
        assert not lines[0].unacked
