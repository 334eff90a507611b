"""The SDK's calls when their connection is lost between the request and its reply."""

import asyncio

import msgspec
import pytest

from consortium.client import AsyncClient
from consortium.errors import NotFoundError
from consortium.protocol import calls
from consortium.testing import Harness
from tests.processes import async_wait_until
from tests.proxy import Proxy


@pytest.fixture
async def harness():
    async with Harness(allow=["ping"]) as harness:
        yield harness


async def with_its_reply_lost(harness, make_call, done):
    profile = harness.client.profile
    with Proxy(profile.url.removeprefix("https://")) as proxy:
        detour = msgspec.structs.replace(profile, url=f"https://{proxy.address}")
        async with AsyncClient(detour) as client:
            await client.server_info()
            proxy.deaf = True
            call = asyncio.create_task(make_call(client))
            await async_wait_until(done)
            proxy.cut()
            proxy.deaf = False
            return await call


async def test_a_submit_makes_one_task(harness):
    listed = harness.client.list_tasks
    task = await with_its_reply_lost(harness, lambda client: client.run("*", "ping"), listed)
    assert [(each.id, each.state) for each in await listed()] == [(task.id, "succeeded")]


async def test_a_removal_is_not_reported_as_missing(harness):
    artifact = await harness.client.put_artifact("name", b"content")

    async def gone():
        return not await harness.client.list_artifacts()

    await with_its_reply_lost(harness, lambda client: client.delete_artifact(artifact.id), gone)
    with pytest.raises(NotFoundError):
        await harness.client.delete_artifact(artifact.id)


async def test_a_first_try_that_arrives_after_its_retry_makes_no_second_task(harness):
    retry = calls.Submit("*", "ping", wait=True, key="key")
    made = await harness.client._connection.call(retry)
    assert (
        await harness.client._connection.call(msgspec.structs.replace(retry, first_try=True))
        == made
    )
