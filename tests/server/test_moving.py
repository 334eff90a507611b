import asyncio
import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from sqlalchemy import select

from consortium.errors import ConflictError, ConsortiumError
from consortium.server import moving
from consortium.server.artifacts.buckets import FolderBucket
from consortium.server.artifacts.opening import open_stores
from consortium.server.moving import move
from consortium.server.store import schema
from consortium.server.store.database import DATABASE_FILE, Database
from tests.failures.scenes import Held, content_of, lines, output_of
from tests.processes import Fleet, async_wait_until, wait_until
from tests.server.cluster.scenes import verified_audit
from tests.server.rig import Rig, held

CONTENT = os.urandom(9 << 20)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A server that crashed, with a finished task, a queued one and an artifact."""
    with Fleet(tmp_path_factory.mktemp("original")) as fleet:
        agent, client = fleet.add_agent("web"), fleet.client()
        client.run("web", "ping")
        fleet.artifact = client.put_artifact("blob", CONTENT)
        fleet.enrol_agent("asleep")
        client.submit("asleep", "ping", queue_for=600)
        agent.stop()
        fleet.server.kill()
    return fleet


@pytest.fixture
def data(original, tmp_path):
    return shutil.copytree(original.server.folder, tmp_path / "data")


@pytest.fixture
def shelf(tmp_path):
    return (tmp_path / "bucket").as_uri()


def tables(data, url=None):
    async def read():
        database = Database(data, url)
        found = {}
        for table in set(schema.metadata.sorted_tables) - {schema.parts, schema.audit_index}:
            columns = [each for each in table.c if each.name != "changed"]
            found[table.name] = await database.rows(select(*columns).order_by(*table.primary_key))
        await database.close()
        return found

    return asyncio.run(read())


async def artifact_bytes(data, url, shelf, artifact_id):
    database = Database(data, url)
    store, _ = open_stores(shelf, data, 0, database)
    await store.load()
    content = await store.read(artifact_id, 0, 1 << 30)
    await database.close()
    return content


def contents(data):
    """SQLite's index of its log is rebuilt by any reader."""
    kept = (path for path in data.rglob("*") if path.is_file() and path.suffix != ".db-shm")
    return {path: path.read_bytes() for path in kept}


def test_the_command_moves_everything(original, data, database_url, bucket_url, fleet, tmp_path):
    before, expected = contents(data), tables(shutil.copytree(data, tmp_path / "copy"))
    command = ["move", "--data", data, "--database", database_url, "--artifacts", bucket_url]
    done = fleet.cli(*command)
    assert (done.returncode, b"Checked 1 file(s)" in done.stderr) == (0, True), done.stderr
    assert contents(data).items() > before.items()
    assert tables(data, database_url) == expected
    assert [row.state for row in expected["tasks"]] == ["succeeded", "queued"]
    read = artifact_bytes(data, database_url, bucket_url, original.artifact.id)
    assert asyncio.run(read) == CONTENT

    ports = ["--listen", fleet.api_address, "--agent-listen", fleet.agent_address]
    for refused, says in [
        (command, b"moved already"),
        (["server", "--data", data, *ports], b"belongs to a cluster"),
        (["backup", "--data", data, tmp_path / "backup"], b"pg_dump"),
    ]:
        done = fleet.cli(*refused)
        assert done.returncode and says in done.stderr and b"Traceback" not in done.stderr


def test_a_fleet_at_work_carries_on_as_a_cluster(bucket_url, database_url, fleet):
    for name in ("web1", "web2"):
        fleet.add_agent(name, allow=["exec"])
    server, client = fleet.server, fleet.client()
    artifact, done = client.put_artifact("blob", CONTENT), client.run("web1", "facts")
    long, step = Held(fleet.folder, "long", "seq 1000000"), Held(fleet.folder, "step")
    running = client.submit("web1", "exec", long.arguments)
    job = client.submit_job("web*", "exec", step.arguments, batch=1)
    long.wait_started()
    step.wait_started()
    step.release()
    wait_until(lambda: step.starts == 2)
    audited = verified_audit(client)
    server.stop()
    move(server.folder, database_url, bucket_url, print)
    for stale in server.folder.glob(f"{DATABASE_FILE}*"):
        stale.unlink()
    shutil.rmtree(server.folder / "artifacts")
    server.args += ["--database", database_url, "--artifacts", bucket_url]
    server.start()
    long.finish()
    step.release()
    assert output_of(client, running.id) == lines(1_000_000) + b"after\n"
    assert client.wait_job(job.id, timeout=30).counts == {"succeeded": 2}
    assert (long.starts, step.starts) == (1, 2)
    assert (client.get_task(done.id), content_of(client, artifact.id)) == (done, CONTENT)
    assert verified_audit(client)[: len(audited)] == audited
    assert client.run("web2", "ping").state == "succeeded"
    assert "Traceback" not in server.log()


async def test_a_running_task_brings_its_spill_and_its_growing_artifact(
    tmp_path, database_url, shelf
):
    _, wait = held()

    async def host(task):
        for _ in range(256):
            await task.send(payload=bytes(64 << 10))
        await wait(task)

    async def execute(self):
        await self.services.artifacts.create("part").write(b"so far")
        while True:
            await self.recv_from_agent()

    async with Rig() as rig:
        task = await rig.start(execute, host)
        spill = rig.server_folder / "spill" / task.id
        await async_wait_until(lambda: spill.exists() and spill.stat().st_size)
        (artifact,) = await rig.client.list_artifacts()
        with pytest.raises(ConflictError, match="Another server"):
            move(rig.server_folder, database_url, shelf, print)
        await rig._server_stack.aclose()
        await asyncio.to_thread(move, rig.server_folder, database_url, shelf, print)
        spilled = spill.read_bytes()
    assert await artifact_bytes(tmp_path, database_url, shelf, artifact.id) == b"so far"
    database = Database(tmp_path, database_url)
    _, spills = open_stores(shelf, tmp_path, 0, database)
    await spills.fetch(task.id)
    await database.close()
    assert (spills.folder / task.id).read_bytes() == spilled


def test_artifacts_that_are_in_a_bucket_stay_there(bucket_url, fleet, database_url, shelf):
    server = fleet.start_server("--artifacts", bucket_url)
    artifact = fleet.client().put_artifact("a", b"precious")
    server.stop()
    with pytest.raises(ConflictError, match="artifacts are not at"):
        move(server.folder, database_url, shelf, print)
    move(server.folder, database_url, bucket_url, print)
    read = artifact_bytes(server.folder, database_url, bucket_url, artifact.id)
    assert asyncio.run(read) == b"precious"


@pytest.mark.parametrize("step", ["_copy_file", "_index_audit"])
def test_an_interrupted_move_leaves_the_old_server_usable_and_can_be_run_again(
    original, data, database_url, shelf, tmp_path, monkeypatch, step
):
    def interrupt(*_):
        raise KeyboardInterrupt

    before = contents(data)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(moving, step, interrupt)
        move(data, database_url, shelf, print)
    assert contents(data) == before
    expected = tables(data)
    with pytest.raises(ConflictError, match="unfinished"):
        tables(tmp_path, database_url)
    with pytest.raises(ConflictError, match="consortium move` first"):
        tables(data, database_url)
    move(data, database_url, shelf, print)
    assert tables(data, database_url) == expected
    assert asyncio.run(artifact_bytes(data, database_url, shelf, original.artifact.id)) == CONTENT
    assert len(list((tmp_path / "bucket").iterdir())) == 1


def test_a_database_in_use_is_left_alone(data, database_url, shelf, tmp_path):
    other = shutil.copytree(data, tmp_path / "other")
    move(data, database_url, shelf, print)
    before = tables(data, database_url)
    with pytest.raises(ConflictError, match="already holds"):
        move(other, database_url, shelf, print)
    assert tables(data, database_url) == before


@pytest.mark.parametrize("content", [None, b"short", bytes(len(CONTENT))], ids=range(3))
def test_a_damaged_artifact_stops_the_move(original, data, database_url, shelf, content):
    (path := data / "artifacts" / original.artifact.id).unlink()
    if content:
        path.write_bytes(content)
    with pytest.raises(ConflictError, match=f"{original.artifact.id} is missing or damaged"):
        move(data, database_url, shelf, print)
    assert tables(data)["artifacts"]


def test_a_bucket_that_changes_bytes_is_found_out(data, database_url, shelf, monkeypatch):
    put = FolderBucket.try_put
    monkeypatch.setattr(FolderBucket, "try_put", lambda it, key, data: put(it, key, data[::-1]))
    with pytest.raises(ConsortiumError, match="does not read back"):
        move(data, database_url, shelf, print)


def test_a_database_that_changes_rows_is_found_out(data, postgres, database_url, shelf):
    tables(data / "none", database_url)
    routine = "BEGIN NEW.role := 'viewer'; RETURN NEW; END"
    postgres.query(
        f"CREATE FUNCTION demote() RETURNS trigger LANGUAGE plpgsql AS $$ {routine} $$;"
        "CREATE TRIGGER demote BEFORE INSERT ON users FOR EACH ROW EXECUTE FUNCTION demote()",
        database_url,
    )
    with pytest.raises(ConsortiumError, match="table users differs"):
        move(data, database_url, shelf, print)


def test_what_only_sqlite_allows_is_mended(data, database_url, shelf):
    with closing(sqlite3.connect(data / DATABASE_FILE)) as database, database:
        database.execute("UPDATE tasks SET key = 'twice', summary = ?", ["a\0b"])
    move(data, database_url, shelf, print)
    found = [(row.key, row.summary) for row in tables(data, database_url)["tasks"]]
    assert found == [("twice", "a\ufffdb"), (None, "a\ufffdb")]
