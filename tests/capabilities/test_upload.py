import asyncio
import os
import pwd

import pytest
from blake3 import blake3

from consortium.testing import Harness
from tests import gates
from tests.processes import async_wait_until
from tests.stage import ended
from tests.trees import MIB, contents, file, link, names, noise, tar_of

LARGE = noise(16 * MIB) + b"compressible....." * MIB


@pytest.fixture
async def h():
    async with Harness(handlers=[gates.upload]) as harness:
        yield harness


async def start(h, content, destination, **arguments):
    artifact = await h.client.put_artifact("label", content)
    arguments |= {"artifact": artifact.id, "destination": str(destination)}
    return await h.submit("upload", arguments)


async def upload(h, content, destination, state="succeeded", **arguments):
    task = await start(h, content, destination, **arguments)
    return ended(await h.client.wait(task.id), state)


async def held(h, tmp_path):
    (path := tmp_path / "large.gated").write_bytes(b"old")
    task = await start(h, LARGE, path)
    await async_wait_until(gates.gate_of(path).exists)
    assert path.read_bytes() == b"old"
    return path, task


@pytest.mark.parametrize("content", [b"", b"text\n" * 1000], ids=["empty", "text"])
async def test_a_file_lands_in_a_folder_under_the_artifact_s_name(h, tmp_path, content):
    task = await upload(h, content, tmp_path, mode="0640", mtime_ns=123)
    path, digest = tmp_path / "label", blake3(content).hexdigest()
    assert task.data == {"path": str(path), "size": len(content), "digest": digest, "files": 1}
    assert (path.read_bytes(), names(tmp_path)) == (content, ["label"])
    assert (path.stat().st_mode & 0o7777, path.stat().st_mtime_ns) == (0o640, 123)
    assert task.progress.percent_complete == 100


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
async def test_an_owner(h, tmp_path):
    await upload(h, tar_of(file("a/b")), tmp_path, unpack=True, owner="nobody")
    assert {path.stat().st_uid for path in tmp_path.rglob("*")} == {pwd.getpwnam("nobody").pw_uid}


async def test_bad_input_fails_with_the_cause_and_changes_nothing(h, tmp_path):
    (old := tmp_path / "old").write_bytes(b"old")
    before = contents(tmp_path)
    for destination, arguments, cause in [
        (tmp_path / "missing/file", {}, "No such file"),
        (old, {"owner": "nobody-at-all"}, "no user named"),
        (old, {"unpack": True}, "not an uncompressed tar"),
        (old, {"unpack": True, "mode": "600"}, "its own modes"),
    ]:
        assert cause in (await upload(h, LARGE, destination, "failed", **arguments)).message
    task = await h.run("upload", {"artifact": "none", "destination": str(old)})
    assert "artifact" in ended(task, "failed").message
    await async_wait_until(lambda: names(tmp_path) == ["old"])
    assert contents(tmp_path) == before


async def test_the_policy_judges_where_things_really_land(h, tmp_path):
    policy = h.agent_folder / "policy.toml"
    await upload(h, b"x", policy, "denied")
    await upload(h, tar_of(file("agent/policy.toml")), policy.parent.parent, "denied", unpack=True)
    (open_ := tmp_path / "open").mkdir()
    (open_ / "door").symlink_to(tmp_path)
    policy.write_text(f'allow = ["upload"]\n[upload]\npaths = ["{open_}/*.conf"]\n')
    await upload(h, b"x", open_ / "a.conf")
    await upload(h, b"x", open_ / "a.conf", "denied", owner="nobody")
    await upload(h, b"x", open_ / "door/b.conf", "denied")
    await upload(h, tar_of(file("c.conf"), file("d.sh")), open_, "denied", unpack=True)
    assert (names(tmp_path), names(open_)) == (["open"], ["a.conf", "door"])


async def test_nothing_lands_on_the_way_to_what_the_agent_keeps_behind_a_link(h, tmp_path):
    (tmp_path / "v1").mkdir()
    (tmp_path / "current").symlink_to("v1")
    (h.agent_folder / "later").symlink_to(tmp_path / "new/sub/later")
    policy = h.agent_folder / "policy.toml"
    (tmp_path / "v1/policy.toml").write_text('allow = ["upload"]\n')
    policy.unlink()
    policy.symlink_to(tmp_path / "current/policy.toml")
    for member in (link("current", "v2"), file("new/sub/later"), link("new", "v1")):
        await upload(h, tar_of(member), tmp_path, "denied", unpack=True)
    await upload(h, tar_of(file("v1/other")), tmp_path, unpack=True)


async def test_it_follows_an_artifact_and_stops_if_that_is_deleted(h, tmp_path):
    async def stalling():
        yield LARGE[: 3 * MIB]
        await asyncio.Event().wait()

    artifact = await h.client.create_artifact("label")
    writing = asyncio.create_task(h.client.write_artifact(artifact.id, stalling()))
    task = await h.submit("upload", {"artifact": artifact.id, "destination": str(tmp_path)})
    await async_wait_until(lambda: any(p.stat().st_size for p in tmp_path.glob("*.part/label")))
    writing.cancel()
    await h.client.delete_artifact(artifact.id)
    ended(await h.client.wait(task.id), "failed")
    await async_wait_until(lambda: names(tmp_path) == [])


async def test_a_cut_link_resumes(h, tmp_path):
    h.cut_link(at_message=25, towards="agent")
    await upload(h, LARGE, tmp_path / "large")
    assert (tmp_path / "large").read_bytes() == LARGE
    assert len(h.cuts) == 1


async def test_a_server_restart_resumes(h, tmp_path):
    path, task = await held(h, tmp_path)
    await h.restart_server()
    gates.gate_of(path).unlink()
    ended(await h.client.wait(task.id))
    assert path.read_bytes() == LARGE


async def test_a_cancel_leaves_the_old_file_and_no_stage(h, tmp_path):
    path, task = await held(h, tmp_path)
    await h.client.cancel(task.id)
    ended(await h.client.wait(task.id), "cancelled")
    assert (path.read_bytes(), names(tmp_path)) == (b"old", [path.name, gates.gate_of(path).name])


@pytest.mark.parametrize("mode", ["4755", "2755", "1755"])
async def test_only_a_policy_without_limits_allows_special_bits(h, tmp_path, mode):
    await upload(h, b"x", tmp_path / "free", mode=mode)
    assert (tmp_path / "free").stat().st_mode & 0o7777 == int(mode, 8)
    policy = f'allow = ["upload"]\n[upload]\npaths = ["{tmp_path}"]\n'
    (h.agent_folder / "policy.toml").write_text(policy)
    assert "setuid" in (await upload(h, b"x", tmp_path / "bound", "denied", mode=mode)).message
    await upload(h, b"x", tmp_path / "plain", mode="0755")
    assert names(tmp_path) == ["free", "plain"]
