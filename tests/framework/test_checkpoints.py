"""What a capability sees of a restart of the server."""

import asyncio

from consortium.agent import handler
from consortium.framework.agents import BaseAgentCapability, Success, request_response_capability
from consortium.testing import Harness
from tests.processes import async_wait_until
from tests.stage import ended, forever


async def test_a_resumable_capability_goes_on_from_its_checkpoint():
    launches, entries, heard, past_checkpoint = [], [], [], asyncio.Event()

    @handler("letters")
    async def letters(task):
        for letter in "abcd":
            await task.send(payload=letter.encode())
            heard.append((await task.recv()).data["n"])
        await task.send()

    class Letters(BaseAgentCapability):
        name = "letters"
        resumable = True

        async def on_launch(self, message):
            launches.append(message)
            return message

        async def on_execute(self):
            state = self.task.state
            entries.append((dict(state), self.task_launch_message.command))
            writer = self.services.artifacts.create("letters")
            for n in range(state.get("done", 0), 4):
                await writer.write((await self.recv_from_agent()).payload.data)
                self.event_logger.info(str(n))
                await self.send_to_agent({"n": n})
                await self.services.tasks.run(self.agent.name, "ping")
                state["done"] = n + 1
                if n == 0:
                    await self.checkpoint()
                if n == 2 and len(entries) == 1:
                    past_checkpoint.set()
                    await forever(self)
            await self.recv_from_agent()
            return Success()

    async with Harness([Letters], [letters]) as harness:
        task = await harness.submit("letters")
        await past_checkpoint.wait()
        await harness.restart_server()
        task = ended(await harness.client.wait(task.id, timeout=30))
        [artifact] = task.artifacts
        assert [part async for part in harness.client.read_artifact(artifact.id)] == [b"abcd"]
        assert len(await harness.client.list_tasks(capability="ping")) == 4
    assert len(launches) == 1
    assert entries == [({}, "letters"), ({"done": 1}, "letters")]
    assert heard == [0, 1, 2, 3]
    assert [event.message for event in task.events] == ["0", "1", "2", "3"]


async def test_only_a_resumable_capability_outlasts_a_restart():
    started, go = asyncio.Barrier(3), asyncio.Event()

    @handler("slow")
    async def slow(task):
        await started.wait()
        await go.wait()
        await task.send(message="worth the wait")

    class Plain(BaseAgentCapability):
        name = "slow"

    made = request_response_capability(name="made", command="slow")
    async with Harness([Plain, made], [slow]) as harness:
        plain, resumable = await harness.submit("slow"), await harness.submit("made")
        await started.wait()
        await harness.restart_server()
        go.set()
        ended(await harness.client.wait(plain.id, timeout=30), "interrupted")
        task = ended(await harness.client.wait(resumable.id, timeout=30))
        assert task.message == "worth the wait"

        async def late_events():
            return (await harness.client.get_task(plain.id)).events

        assert "worth the wait" in (await async_wait_until(late_events))[0].message
