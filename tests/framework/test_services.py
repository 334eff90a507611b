import asyncio
import random

import pytest
import pytest_asyncio
from blake3 import blake3

from consortium.agent import handler
from consortium.errors import InvalidRequestError, NotFoundError
from consortium.framework.agents import Success, request_response_capability
from tests.processes import async_wait_until
from tests.stage import Stage, chunks, ended, forever

pytestmark = pytest.mark.asyncio(loop_scope="module")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def stage():
    endless = request_response_capability(name="endless")
    async with Stage([endless], [handler("endless")(forever)]) as stage:
        yield stage


async def test_agents_and_capabilities(stage):
    async def execute(self):
        agents, capabilities = self.services.agents, self.services.capabilities
        assert (await agents.get(self.agent.name)).online
        assert [agent.name for agent in await agents.list()] == [self.agent.name]
        assert [agent.name for agent in await agents.list("test-*")] == [self.agent.name]
        assert (await capabilities.get("ping")).name == "ping"
        assert {"ping", "scripted"} <= {each.name for each in await capabilities.list()}
        for service in (agents, capabilities):
            with pytest.raises(NotFoundError, match="nowhere"):
                await service.get("nowhere")

    await stage.play(execute)


async def test_another_task_runs_as_the_submitter(stage):
    async def execute(self):
        child = ended(await self.services.tasks.run(self.agent.name, "facts"))
        with pytest.raises(InvalidRequestError, match="nonsense"):
            await self.services.tasks.run(self.agent.name, "ping", {"nonsense": 1})
        return Success(message=child.id)

    parent = await stage.play(execute)
    child = await stage.client.get_task(parent.message)
    assert (child.capability, child.submitted_by) == ("facts", parent.submitted_by)


async def test_submit_get_cancel_and_wait(stage):
    async def execute(self):
        tasks = self.services.tasks
        child = await tasks.submit(self.agent.name, "endless")
        assert not (await tasks.get(child.id)).state.is_final
        await tasks.cancel(child.id)
        ended(await tasks.wait(child.id), "cancelled")
        ended(await tasks.run(self.agent.name, "endless", timeout=0.05), "timed_out")

    await stage.play(execute)


async def test_cancelling_a_task_cancels_the_one_it_runs(stage):
    async def execute(self):
        await self.services.tasks.run(self.agent.name, "endless")

    parent = await stage.start(execute)
    [child] = await async_wait_until(
        lambda: stage.client.list_tasks(capability="endless", state="running")
    )
    await stage.client.cancel(parent.id)
    for task in (parent, child):
        ended(await stage.client.wait(task.id, timeout=30), "cancelled")


async def test_artifacts_are_stored_written_and_read(stage):
    content = random.Random(0).randbytes(3_000_000)

    async def execute(self):
        artifacts = self.services.artifacts
        stored = await artifacts.store("whole", content)
        await artifacts.store("streamed", chunks(content[:5], content[5:]))
        writer = artifacts.create("left open")
        await writer.write(content)
        assert (writer.size, writer.digest) == (len(content), stored.digest)
        assert await artifacts.get(stored.id) == stored
        assert b"".join([part async for part in artifacts.read(stored.id, 7)]) == content[7:]
        artifacts.create("unwanted").discard()

    task = await stage.play(execute)
    assert [artifact.name for artifact in task.artifacts] == ["whole", "streamed", "left open"]
    for artifact in task.artifacts:
        assert (artifact.complete, artifact.digest) == (True, blake3(content).hexdigest())
        assert await stage.content(artifact) == content


async def test_an_artifact_of_a_task_that_broke_off_is_marked_incomplete(stage):
    async def execute(self):
        await self.services.artifacts.create("half").write(b"half")
        raise OSError("broke off")

    [artifact] = (await stage.play(execute, ends="errored")).artifacts
    assert (artifact.complete, await stage.content(artifact)) == (False, b"half")


async def test_a_reader_follows_an_artifact_as_it_grows(stage):
    created, go = asyncio.Future(), asyncio.Event()

    async def execute(self):
        writer = self.services.artifacts.create("growing")
        await writer.write(b"one ")
        created.set_result(writer)
        await go.wait()
        await writer.write(b"two")

    await stage.start(execute)
    reading = asyncio.create_task(stage.content(await created))
    await stage.run("ping")
    go.set()
    assert await reading == b"one two"


async def test_neither_a_name_nor_an_export_leaves_the_servers_area(stage):
    async def execute(self):
        artifacts = self.services.artifacts
        stored = await artifacts.store("../../../escaped", b"exported")
        for folder in ("../outside", str(stage.agent_folder)):
            with pytest.raises(InvalidRequestError):
                await artifacts.export(stored.id, folder)
        return Success(message=await artifacts.export(stored.id, "logs/today"))

    path = (await stage.play(execute)).message
    assert path.startswith("logs/today/")
    [exported] = stage.server_folder.glob(f"downloads/logs/today/{stage.agent_name}/*")
    assert exported.read_bytes() == b"exported"
    assert sorted(each.name for each in stage.server_folder.parent.iterdir()) == ["agent", "server"]
