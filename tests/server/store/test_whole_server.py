"""Retention and odd text through a whole server, on both databases."""

import time
from dataclasses import replace

from sqlalchemy import func, select

from consortium.protocol import calls
from consortium.server.retention import Sweeper
from consortium.server.settings import Retention
from consortium.server.store import schema
from tests.server.rig import Rig

HOUR, DAY, MIB = 3600, 86400, 1 << 20


class RigOn(Rig):
    def __init__(self, url):
        super().__init__()
        self._url = url

    async def _start_server(self):
        if self._url:
            bucket = (self.server_folder.parent / "bucket").as_uri()
            self._settings = replace(self._settings, database=self._url, artifacts=bucket)
        return await super()._start_server()

    async def sweep(self, later, **retention):
        sweeper = Sweeper(self.server.tasks.dispatcher, Retention(**retention))
        await sweeper.sweep(time.time() + later)
        return [task.id for task in reversed(await self.client.list_tasks())]


async def test_by_size_and_then_by_age(url):
    async def execute(self):
        self.event_logger.info(data={"x": "x" * MIB})
        await self.services.artifacts.store("a", b"abc")

    async with RigOn(url) as rig:
        ids = [(await rig.play(execute)).id for _ in range(5)]
        await rig.client.create_invite(ttl=0)
        assert await rig.sweep(0, task_size=MIB) == ids
        assert await rig.sweep(HOUR, task_size=5 * MIB // 2) == ids[3:]
        assert await rig.sweep(89 * DAY) == ids[3:]
        assert await rig.sweep(91 * DAY) == []
        for table in (schema.events, schema.artifacts, schema.invites):
            count = select(func.count()).select_from(table)
            assert await rig.server.resources.database.rows(count) == [(0,)], table


async def test_a_nul_from_a_user_or_a_host_harms_nothing(url):
    async def host(_):
        raise ValueError("a\0b")

    async with RigOn(url) as rig:
        task = await rig.play(host=host, ends="failed")
        assert await rig.client.get_task(task.id) == task
        assert await rig.client.list_tasks(agent="\0", capability="\0") == []
        call = calls.Submit(rig.agent_name, "ping", key="a\0b")
        (first,) = await rig.client._connection.call(call)
        await rig.client.wait(first.id)
        await rig.restart_server()
        assert [each.id for each in await rig.client._connection.call(call)] == [first.id]
        async with rig.http() as http:
            for path in ("tasks", "jobs", "artifacts", "agents"):
                assert (await http.get(f"/{path}/a%00b")).status_code in (400, 404), path
        assert await rig.sweep(0) == [task.id, first.id]
