import io
import os
import tarfile
from pathlib import Path

import pytest
from blake3 import blake3

from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption
from consortium.handlers import _matching
from consortium.testing import Harness
from tests import gates
from tests.processes import async_wait_until
from tests.stage import ended
from tests.trees import MIB, make_tree, names, noise

LARGE = noise(32 * MIB)


class Overhear(BaseAgentCapability):
    name = "overhear"
    options = (SingleValueOption(name="source"),)

    async def on_launch(self, message):
        message.command = "download"
        return message

    async def on_execute(self):
        header, sizes = await self.recv_from_agent(), []
        while (reply := await self.recv_from_agent()).data == {"type": "chunk"}:
            sizes.append(len(reply.payload.data))
        return Success(data={"header": header.data, "sizes": sizes, "end": reply.data})


@pytest.fixture
async def h():
    async with Harness([Overhear], [gates.download]) as harness:
        yield harness


async def download(h, source, state="succeeded", **arguments):
    return ended(await h.run("download", {"source": str(source), **arguments}), state)


async def content(h, task):
    [artifact] = ended(task).artifacts
    found = b"".join([chunk async for chunk in h.client.read_artifact(artifact.id)])
    assert task.data["digest"] == artifact.digest == blake3(found).hexdigest()
    assert task.progress.percent_complete == 100
    return found


async def members(h, task):
    with tarfile.open(fileobj=io.BytesIO(await content(h, task))) as archive:
        return sorted(archive.getnames())


async def held(h, tmp_path):
    """A download that waits at three quarters."""
    (path := tmp_path / "large.gated").write_bytes(LARGE)
    task = await h.submit("download", {"source": str(path)})
    await async_wait_until(gates.gate_of(path).exists)
    return path, task


async def released(h, path, task):
    gates.gate_of(path).unlink()
    return await h.client.wait(task.id)


def warnings(task):
    return [event.message for event in task.events if event.type == "WARNING"]


async def test_given_only_a_source_the_handler_sends_plain_chunks(h, tmp_path):
    (tmp_path / "zeros\udcff").write_bytes(zeros := bytes(2 * MIB + 1))
    source = rf"$'{tmp_path}/zeros\xff'"
    heard = ended(await h.run("overhear", {"source": source})).data
    assert (heard["header"]["path"], heard["header"]["size"]) == (source, len(zeros))
    assert heard["sizes"] == [MIB, MIB, 1]
    assert heard["end"]["type"] == "end_of_transfer"
    assert heard["end"]["digest"] == blake3(zeros).hexdigest()


async def test_the_artifact_holds_what_was_read(h, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "mixed").write_bytes(bytes(MIB) + noise(MIB) + b"text\n" * 1000)
    for path in (tmp_path / "empty", tmp_path / "mixed", Path("/proc/version")):
        task = await download(h, path)
        assert await content(h, task) == path.read_bytes()
        assert (task.artifacts[0].name, task.data["changed"]) == (path.name, False)


async def test_a_destination_is_a_folder_of_the_download_area(h, tmp_path):
    (tmp_path / "file").write_bytes(b"kept")
    task = await download(h, tmp_path / "file", destination="logs")
    [saved] = h.server_folder.glob(f"*/{task.data['saved_as']}")
    assert saved.read_bytes() == b"kept"
    assert "logs" in saved.parts
    task = await h.run("download", {"source": str(tmp_path / "file"), "destination": "../x"})
    assert (task.state != "succeeded", task.traceback, task.artifacts) == (True, None, [])
    assert not any("Downloading" in event.message for event in task.events)


async def test_a_source_that_cannot_be_read_fails_with_the_cause(h, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    causes = {
        tmp_path / "missing": "No such file",
        tmp_path / "pipe": "is a FIFO",
        tmp_path / "p*": "No such file",
        tmp_path: "is a folder",
        "/dev/zero": "is a device",
        "/proc/sys/vm/drop_caches": "Permission denied",
    }
    for source, cause in causes.items():
        task = await download(h, source, "failed")
        assert cause in task.message
    assert await h.client.list_artifacts() == []


async def test_a_tree_is_one_tar_and_its_special_files_are_reported(h, tmp_path):
    tree = make_tree(tmp_path / "tree")
    expected = sorted(str(path.relative_to(tmp_path)) for path in [tree, *tree.rglob("*")])
    os.mkfifo(tree / "pipe")
    task = await download(h, tree, recursive=True)
    assert await members(h, task) == expected
    assert task.artifacts[0].name == "tree.tar"
    assert warnings(task) == [f"Left out {tree}/pipe, a FIFO."]


async def test_a_glob(h, tmp_path):
    for name in ("a.log", "b.log", ".hidden.log", "c.txt"):
        (tmp_path / name).touch()
    assert await members(h, await download(h, tmp_path / "*.log", glob=True)) == ["a.log", "b.log"]
    assert "Nothing matches" in (await download(h, tmp_path / "*.gz", "failed", glob=True)).message


async def test_the_policy_judges_each_file(h, tmp_path):
    (open_ := tmp_path / "open").mkdir()
    (tmp_path / "secret").write_text("secret")
    (open_ / "door").symlink_to(tmp_path / "secret")
    await download(h, h.agent_folder / "policy.toml", "denied")
    await download(h, h.agent_folder.parent / "age*", "denied", glob=True, recursive=True)
    policy = h.agent_folder / "policy.toml"
    policy.write_text(f'allow = ["download"]\n[download]\npaths = ["{open_}"]\n')
    await download(h, open_ / "door", "denied")
    assert "secret" not in (await download(h, tmp_path / "s*", "denied", glob=True)).message
    assert await members(h, await download(h, open_, recursive=True)) == ["open", "open/door"]
    (open_ / "hard").hardlink_to(policy)
    await download(h, open_, "denied", recursive=True)
    assert len(await h.client.list_artifacts()) == 1


async def test_a_log_that_grows_is_flagged(h, tmp_path):
    path, task = await held(h, tmp_path)
    with path.open("ab") as log:
        log.write(b"more")
    task = await released(h, path, task)
    assert await content(h, task) == LARGE
    assert (task.data["changed"], warnings(task)) == (True, [f"{path} changed while it was read."])


async def test_a_file_that_shrinks_gives_what_was_read(h, tmp_path):
    path, task = await held(h, tmp_path)
    os.truncate(path, 31 * MIB)
    assert await content(h, await released(h, path, task)) == LARGE[: 31 * MIB]


async def test_a_cut_link_resumes(h, tmp_path):
    (tmp_path / "large").write_bytes(LARGE)
    h.cut_link(at_message=25)
    h.cut_link(at_message=50)  # Reached only by starting again.
    assert await content(h, await download(h, tmp_path / "large")) == LARGE
    assert len(h.cuts) == 1


async def test_a_file_rewritten_during_a_cut_is_never_spliced(h, tmp_path):
    path, task = await held(h, tmp_path)
    h.cut_link()
    path.write_bytes(LARGE[::-1])
    task = ended(await released(h, path, task), "failed")
    assert "rewritten" in task.message
    assert await h.client.list_artifacts() == []


async def test_a_server_restart_resumes(h, tmp_path):
    path, task = await held(h, tmp_path)
    await h.restart_server()
    task = await released(h, path, task)
    assert await content(h, task) == LARGE
    assert [event.type for event in task.events] == ["INFO", "ARTIFACT"]


async def test_a_cancel_keeps_no_artifact(h, tmp_path):
    _, task = await held(h, tmp_path)
    await h.client.cancel(task.id)
    assert ended(await h.client.wait(task.id), "cancelled").artifacts == []


async def test_a_host_s_word_is_checked(h, tmp_path):
    script = tmp_path / "x.script"
    for lie, reason in [({"digest": "0" * 64}, "differs"), ({"size": "big"}, "malformed")]:
        task = await download(h, gates.write_script(script, b"x", **lie), "failed")
        assert reason in task.message
    assert await h.client.list_artifacts() == []


@pytest.mark.parametrize("name", ["..", "", "../../../escaped"])
async def test_a_host_s_name_picks_no_path_on_the_server(h, tmp_path, name):
    script = gates.write_script(tmp_path / "x.script", b"x", name=name, path=name)
    task = await download(h, script, destination="logs")
    [saved] = h.server_folder.glob(f"*/{task.data['saved_as']}")
    assert "logs" in saved.resolve().parts
    assert names(h.server_folder.parent) == ["agent", "server"]


async def test_a_glob_leaves_out_what_is_neither_file_nor_folder(h, tmp_path):
    (tmp_path / "a").symlink_to("nowhere")
    (tmp_path / "b").symlink_to("b")
    os.mkfifo(tmp_path / "c")
    assert "dangling link" in (await download(h, tmp_path / "*", "failed", glob=True)).message
    (tmp_path / "d").touch()
    task = await download(h, tmp_path / "*", glob=True)
    assert await members(h, task) == ["d"]
    assert warnings(task) == [f"Left out {tmp_path}/a, a dangling link, and 2 more such matches."]


async def test_a_glob_has_a_limit(h, tmp_path, monkeypatch):
    monkeypatch.setattr(_matching, "MAX_MATCHES", 2)
    for name in ("a1", "a2", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"{name}.log").touch()
    task = await download(h, tmp_path / "a?/*.log", glob=True)
    assert await members(h, task) == ["a1.log", "a2.log"]
    assert "more than 2" in (await download(h, tmp_path / "*/*.log", "failed", glob=True)).message
