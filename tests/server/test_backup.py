import asyncio
import io
import os
import shutil
import sqlite3
import stat
import tracemalloc
from contextlib import closing

import pytest

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, LimitError
from consortium.server import backup
from consortium.server.backup import back_up, restore
from consortium.server.store import archive, schema
from tests.processes import Fleet, async_wait_until, wait_until
from tests.server.rig import Rig, held, small_disk

MIB = 1 << 20


def ok(done):
    assert done.returncode == 0, done.stderr.decode()


def content(client, artifact):
    return b"".join(client.read_artifact(artifact.id))


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The backup of a server that has stopped, with one artifact."""
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        server = fleet.start_server()
        fleet.client().put_artifact("a", b"precious" * 1000)
        server.stop()
    back_up(server.folder, fleet.folder / "backup")
    return fleet.folder / "backup"


@pytest.mark.parametrize("moved", [False, True])
def test_a_restored_server_has_its_agents_results_and_artifacts(fleet, moved):
    shelf, file = fleet.folder / "shelf", fleet.folder / "backup.tar"
    elsewhere = ["--artifacts", shelf.as_uri()] if moved else []
    server = fleet.start_server(*elsewhere, limits={"queued_per_agent": 7})
    fleet.add_agent("web", labels={"role": "web"})
    client, data = fleet.client(), os.urandom(3 * MIB + 1)
    task, artifact = client.run("web", "facts"), client.put_artifact("blob", data)
    ok(fleet.cli("backup", "--data", server.folder, file))
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    later = client.run("web", "ping")
    server.kill()
    shutil.rmtree(server.folder)
    shutil.rmtree(shelf, ignore_errors=True)

    folder = fleet.folder / "new" if moved else server.folder
    ok(fleet.cli("restore", file, "--data", folder, *elsewhere))
    assert not [path for path in folder.rglob("*") if path.stat().st_mode & 0o077]
    assert "queued_per_agent = 7" in (folder / "server.toml").read_text()
    if moved:
        server.args[server.args.index("--data") + 1] = str(folder)
        server.folder.symlink_to(folder)  # Where the fleet looks for the profile.
    server.start()
    assert client.wait_for_agents("role=web")[0].name == "web"
    assert client.get_task(task.id) == task
    assert content(client, artifact) == data
    assert later.id not in [each.id for each in client.list_tasks()]
    assert client.run("web", "ping").state == "succeeded"


def test_a_task_that_was_queued_in_the_backup_and_ran_since_does_not_run_again(fleet):
    agent, server, client = fleet.add_agent("web", allow=["exec"]), fleet.server, fleet.client()
    runs, file = fleet.folder / "runs", fleet.folder / "backup.tar"
    agent.stop()
    wait_until(lambda: not client.get_agent("web").online)
    task = client.submit("web", "exec", {"command": f"echo ran >> {runs}"}, queue_for=600)
    back_up(server.folder, file)
    agent.start()
    assert client.wait(task.id).state == "succeeded"
    server.kill()
    shutil.rmtree(server.folder)
    restore(file, server.folder)
    server.start()
    ended = client.wait(task.id, timeout=30)
    assert (ended.state, "restored from a backup" in ended.message) == ("interrupted", True)
    assert client.run("web", "ping").state == "succeeded"
    assert runs.read_text() == "ran\n"


async def test_a_mark_ahead_is_never_stored_before_the_ends_that_it_causes():
    async with Rig() as rig:
        await rig.run("ping")
        await rig._agent_stack.aclose()
        await async_wait_until(lambda: not rig.server.resources.roster.get(rig.agent_name).online)
        task = await rig.submit("ping", queue_for=600)
        rewind = schema.agents.update().values(last_launch=0)
        await rig.server.resources.database.writer.transact(lambda each: each.execute(rewind))
        await rig._server_stack.aclose()
        writer, seen = (await rig._start_server()).resources.database.writer, []
        await writer.transact(
            lambda each: each.connection.driver_connection.set_trace_callback(seen.append)
        )
        await rig._start_agent()
        assert (await rig.client.wait(task.id)).state == "interrupted"
        await writer.synced()
    commits = "".join(seen).split("COMMIT")
    assert "interrupted" in "".join(
        commits[: ["last_launch=" in c for c in commits].index(True) + 1]
    )


async def test_a_running_task_brings_its_spill_and_its_growing_artifact(tmp_path):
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
        await rig.server.resources.database.writer.synced()
        await asyncio.to_thread(back_up, rig.server_folder, tmp_path / "backup")
        restore(tmp_path / "backup", tmp_path / "new")
        copied = (tmp_path / "new" / "spill" / task.id).read_bytes()
        assert copied and spill.read_bytes().startswith(copied)
    assert [path.read_bytes() for path in (tmp_path / "new/artifacts").iterdir()] == [b"so far"]


async def test_an_artifact_deleted_meanwhile_leaves_no_row(tmp_path, monkeypatch):
    loop, add_artifacts = asyncio.get_running_loop(), backup._add_artifacts

    def delete_first(*arguments):
        asyncio.run_coroutine_threadsafe(rig.client.delete_artifact(gone.id), loop).result()
        return add_artifacts(*arguments)

    monkeypatch.setattr(backup, "_add_artifacts", delete_first)
    async with Rig() as rig:
        gone, kept = [await rig.client.put_artifact(name, b"1") for name in "ab"]
        summary = await asyncio.to_thread(back_up, rig.server_folder, tmp_path / "backup")
    restore(tmp_path / "backup", tmp_path / "new")
    assert (summary.artifacts, summary.lost) == (1, [])
    with closing(sqlite3.connect(tmp_path / "new" / "consortium.db")) as database:
        assert database.execute("SELECT id FROM artifacts").fetchall() == [(kept.id,)]


def test_a_lost_artifact_is_reported_and_the_rest_is_saved(fleet, saved):
    restore(saved, data := fleet.folder / "data")
    (path,) = (data / "artifacts").iterdir()
    path.unlink()
    done = fleet.cli("backup", "--data", data, "again")
    assert done.returncode == 1 and path.name in done.stderr.decode()
    restore(fleet.folder / "again", fleet.folder / "new")


def test_memory_is_flat(saved, tmp_path):
    restore(saved, tmp_path / "data")
    os.truncate(next((tmp_path / "data" / "artifacts").iterdir()), 48 * MIB)
    tracemalloc.start()
    try:
        back_up(tmp_path / "data", tmp_path / "large")
        restore(tmp_path / "large", tmp_path / "new")
        assert tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()
    assert next((tmp_path / "new" / "artifacts").iterdir()).stat().st_size == 48 * MIB


def test_a_backup_needs_a_server_and_replaces_no_file(saved, tmp_path):
    with pytest.raises(ConsortiumError, match="holds no server's data"):
        back_up(tmp_path, tmp_path / "backup")
    with pytest.raises(ConflictError, match="already exists"):
        back_up(saved.with_name("server"), saved)
    assert not list(tmp_path.iterdir())


def test_a_backup_that_does_not_fit_leaves_nothing(saved, tmp_path):
    restore(saved, tmp_path / "data")
    os.truncate(next((tmp_path / "data" / "artifacts").iterdir()), 2 * MIB)
    with small_disk(tmp_path / "disk", 1) as disk:
        with pytest.raises(LimitError, match="No space"):
            back_up(tmp_path / "data", disk / "backup")
        assert not list(disk.iterdir())


def refused(tmp_path, data, message):
    (tmp_path / "file").write_bytes(data)
    with pytest.raises(ConsortiumError, match=message):
        restore(tmp_path / "file", tmp_path / "new")
    assert list(tmp_path.iterdir()) == [tmp_path / "file"]


def test_a_cut_or_damaged_file_changes_nothing(saved, tmp_path):
    whole = saved.read_bytes()
    for size in [*range(1024, len(whole) - 1536, 512), *range(1100, len(whole) - 1536, 9973)]:
        refused(tmp_path, whole[:size], "cut short or damaged")
    for marker in (b"precious", b"SQLite format", b"keys/ca.pem", b"consortium.db", b"0001"):
        damaged = bytearray(whole)
        damaged[whole.index(marker)] ^= 16
        refused(tmp_path, damaged, "cut short or damaged")
    for junk in (b"", b"hello", bytes(4096), whole[1024:]):
        refused(tmp_path, junk, "is not a Consortium backup")


def made(schema="0001", name="server.toml"):
    writer = archive.ArchiveWriter(file := io.BytesIO(), schema)
    writer.add(name, io.BytesIO(b"x"), 1)
    writer.finish()
    return file.getvalue()


def test_a_newer_file_is_refused(tmp_path, monkeypatch):
    refused(tmp_path, made(schema="9999"), "newer server .schema 9999")
    with monkeypatch.context() as patch:
        patch.setattr(archive, "FORMAT", 2)
        newer = made()
    refused(tmp_path, newer, "newer server .backup format 2")


@pytest.mark.parametrize(
    "name", ["../x", "{}/x", "keys/../../x", "keys/..", "keys\\..\\x", "artifacts/x", "lock"]
)
def test_no_member_picks_its_own_path(tmp_path, name):
    refused(tmp_path, made(name=name.format(tmp_path)), "no backup holds")


def test_a_folder_in_use_or_with_data_is_refused(saved, tmp_path):
    with backup.lock_folder(tmp_path / "busy", "server"), pytest.raises(ConflictError):
        restore(saved, tmp_path / "busy")
    (tmp_path / "home").mkdir()
    (tmp_path / "home" / "notes").touch()
    with pytest.raises(ConflictError, match="already holds data"):
        restore(saved, tmp_path / "home")
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["notes"]
    with pytest.raises(ConflictError, match="already holds artifacts"):
        restore(saved, tmp_path / "new", (saved.parent / "server" / "artifacts").as_uri())
    with pytest.raises(InvalidRequestError, match="file:///"):
        restore(saved, tmp_path / "new", "somewhere")
    assert not (tmp_path / "new").exists()
