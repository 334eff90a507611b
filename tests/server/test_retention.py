import asyncio
import os
import time
import uuid

import pytest
from sqlalchemy import event, func, select

from consortium.errors import AuthenticationError, NotFoundError
from consortium.server.artifacts.opening import open_stores
from consortium.server.artifacts.service import derive_id
from consortium.server.retention import Sweeper
from consortium.server.settings import Limits, Retention
from consortium.server.store import schema
from tests.processes import async_wait_until
from tests.server.rig import Rig, held, nothing

HOUR, DAY, MIB = 3600, 86400, 1 << 20


@pytest.fixture
async def rig():
    async with Rig() as rig:
        yield rig


async def sweep(rig, later, **retention):
    await Sweeper(rig.server.tasks.dispatcher, Retention(**retention)).sweep(time.time() + later)


async def task_ids(rig):
    return {task.id for task in await rig.client.list_tasks(limit=1000)}


async def artifact_ids(rig):
    listed = {artifact.id for artifact in await rig.client.list_artifacts()}
    assert listed == {path.name for path in (rig.server_folder / "artifacts").iterdir()}
    return listed


async def test_by_age_with_the_default_of_90_days(rig):
    async def execute(self):
        self.event_logger.info("hello")
        await self.services.artifacts.store("a", b"abc")

    task = await rig.play(execute)
    await sweep(rig, 89 * DAY)
    assert await rig.client.get_task(task.id) == task
    await sweep(rig, 91 * DAY)
    with pytest.raises(NotFoundError):
        await rig.client.get_task(task.id)
    resources = rig.server.resources
    assert await resources.database.rows(select(func.count()).select_from(schema.events)) == [(0,)]
    assert await artifact_ids(rig) == set()
    assert resources.artifacts.space.used == 0


async def test_age_counts_from_a_tasks_end(rig):
    release, wait = held()
    slow, quick = await rig.start(wait), await rig.run("ping")
    between = time.time()
    release.set()
    await rig.client.wait(slow.id)
    await Sweeper(rig.server.tasks.dispatcher, Retention(task_age=HOUR)).sweep(between + HOUR)
    assert quick.state == "succeeded"
    assert await task_ids(rig) == {slow.id}


async def test_tasks_by_size_oldest_first_but_none_that_is_fresh(rig):
    async def execute(self):
        self.event_logger.info(data={"x": bytes(MIB).decode()})

    ids = [(await rig.play(execute)).id for _ in range(5)]
    await sweep(rig, 0, task_size=MIB)
    assert await task_ids(rig) == set(ids)
    await sweep(rig, HOUR, task_size=5 * MIB // 2)
    assert await task_ids(rig) == set(ids[3:])


async def test_artifacts_by_size_oldest_first_and_by_default_below_their_space():
    async with Rig(limits=Limits(artifact_space=5000)) as rig:
        ids = [(await rig.client.put_artifact("a", bytes(1000))).id for _ in range(5)]
        await async_wait_until(lambda: not rig.server.resources.artifacts.growing)
        await sweep(rig, 0)
        assert await artifact_ids(rig) == set(ids)
        await sweep(rig, HOUR)
        assert await artifact_ids(rig) == set(ids[1:])
        await sweep(rig, HOUR, artifact_size=2000)
        assert await artifact_ids(rig) == set(ids[3:])


async def test_an_unfinished_task_keeps_all_that_it_uses():
    release, wait = held()
    children = []

    async def execute(self):
        await self.services.artifacts.store("own", b"1")
        await self.services.artifacts.get(borrowed.id)
        children.append(await self.services.tasks.run(self.agent.name, "ping"))
        await wait(self)

    async with Rig() as rig:
        borrowed, named, spare = [await rig.client.put_artifact(name, b"1") for name in "abc"]
        uploading = await rig.client.create_artifact("open")
        await rig.enrol("asleep")
        queued = await rig.client.submit("asleep", "ls", {"path": named.id}, queue_for=HOUR)
        parent = await rig.start(execute)
        await async_wait_until(lambda: children)
        before = await artifact_ids(rig)
        await sweep(rig, 999 * DAY)
        assert await task_ids(rig) == {queued.id, parent.id, children[0].id}
        assert await artifact_ids(rig) == before - {spare.id}
        release.set()
        await rig.client.cancel(queued.id)
        await asyncio.gather(rig.client.wait(parent.id), rig.client.wait(queued.id))
        await sweep(rig, 999 * DAY)
        assert (await task_ids(rig), await artifact_ids(rig)) == (set(), {uploading.id})


async def test_it_works_in_pages_and_looks_at_one_when_nothing_is_due(rig):
    await asyncio.gather(*(rig.run("ping") for _ in range(450)))
    seen = []
    writer = rig.server.resources.database.writer
    for target in (rig.server.resources.database.engine, writer._driver._connection):
        event.listen(target, "after_execute", lambda _, sql, *__: seen.append(sql))
    await sweep(rig, DAY)
    assert len([each for each in seen if "ORDER BY tasks.id" in str(each)]) == 1
    await sweep(rig, 99 * DAY)
    assert len({id(each) for each in seen if str(each).startswith("DELETE FROM tasks")}) == 3
    assert await task_ids(rig) == set()


async def test_expired_invites_go_after_a_week(rig):
    expired, valid = [(await rig.client.create_invite(ttl=ttl)).token for ttl in (0, 30 * DAY)]
    await sweep(rig, 6 * DAY)
    with pytest.raises(AuthenticationError, match="expired"):
        await rig.enrol("a", expired)
    await sweep(rig, 8 * DAY)
    with pytest.raises(AuthenticationError, match="does not know"):
        await rig.enrol("a", expired)
    assert (await rig.enrol("a", valid)).name == "a"


async def test_only_the_servers_own_old_orphans_go(rig):
    folder, spills = rig.server_folder / "artifacts", rig.server_folder / "spill"
    _, wait = held()
    running, ended = await rig.start(wait), await rig.play(nothing)
    await rig.client.put_artifact("listed", b"1")
    await rig.client.create_artifact("growing")
    orphan, recent, inherited = (folder / derive_id(name) for name in "abc")
    foreign = [folder / "notes.txt", folder / str(uuid.uuid4()), spills / "notes.txt"]
    for path in (orphan, recent, inherited, *foreign, spills / running.id, spills / ended.id):
        path.touch()
    (folder / derive_id("a folder")).mkdir()
    for path, later in ((orphan, 1), (recent, 2 * HOUR), (inherited, -DAY)):
        os.utime(path, (time.time() + later,) * 2)
    before = {*folder.iterdir(), *spills.iterdir()}
    await sweep(rig, 2 * HOUR)
    assert before - {*folder.iterdir(), *spills.iterdir()} == {orphan, spills / ended.id}


async def test_a_folder_that_two_servers_use_has_no_orphans(rig, tmp_path):
    shared, name = tmp_path / "shared", derive_id("a")
    found = []
    for server in ("one", "one", "two"):
        (tmp_path / server).mkdir(exist_ok=True)
        store, _ = open_stores(shared.as_uri(), tmp_path / server, 0, rig.server.resources.database)
        (shared / name).touch()
        found.append(list(store.own_ids()))
    assert found == [[name], [name], []]


async def test_the_server_sweeps_by_its_file_at_start(rig):
    task = await rig.run("ping")
    old = schema.tasks.update().values(created_at=1, finished_at=time.time() - 2 * DAY)
    await rig.server.resources.database.writer.transact(lambda connection: connection.execute(old))
    assert await task_ids(rig) == {task.id}
    (rig.server_folder / "server.toml").write_text('[retention]\ntask_age = "1d"')
    await rig.restart_server()

    async def gone():
        return not await task_ids(rig)

    await async_wait_until(gone)


async def test_two_deletions_of_one_artifact_free_its_space_once(rig):
    service = rig.server.resources.artifacts
    _, doomed = [await rig.client.put_artifact("a", bytes(10)) for _ in range(2)]
    await asyncio.gather(service.delete(doomed), service.delete(doomed))
    await service.delete(doomed)
    assert service.space.used == 10
