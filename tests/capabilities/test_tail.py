import os
from pathlib import Path

import pytest

from consortium.testing import Harness
from tests.stage import ended


@pytest.fixture
async def h():
    async with Harness(allow=["tail"]) as harness:
        yield harness


async def tail(h, path, **arguments):
    task = ended(await h.run("tail", {"path": str(path), **arguments}))
    return b"".join([out.data async for update in h.client.watch(task.id) for out in update.output])


async def test_the_last_lines_byte_for_byte(h, tmp_path):
    path = tmp_path / "log"
    for content in (b"", b"\n", b"a\r\n\n\xff\nlast", (b"x" * 99_999 + b"\n") * 12):
        path.write_bytes(content)
        lines = content.splitlines(keepends=True)
        assert await tail(h, path) == b"".join(lines[-10:])
        assert await tail(h, path, lines=3) == b"".join(lines[-3:])
        assert await tail(h, path, lines=0) == b""
    last = Path("/proc/filesystems").read_bytes().splitlines(keepends=True)[-1]
    assert await tail(h, "/proc/filesystems", lines=1) == last


async def test_what_cannot_be_read(h, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for name, cause in {"pipe": "FIFO", "missing": "No such file", "": "Is a directory"}.items():
        assert cause in ended(await h.run("tail", {"path": str(tmp_path / name)}), "failed").message
    ended(await h.run("tail", {"path": str(h.agent_folder / "policy.toml")}), "denied")


async def test_it_follows_through_truncation_rotation_and_a_restart(h, tmp_path):
    (path := tmp_path / "log").write_bytes(b"one\ntwo\n")
    task = await h.submit("tail", {"path": str(path), "lines": 1, "follow": True})
    updates = h.client.watch(task.id)

    async def expect(text):
        seen = b""
        while len(seen) < len(text):
            seen += b"".join(out.data for out in (await anext(updates)).output)
        assert seen == text

    await expect(b"two\n")
    with path.open("ab", buffering=0) as log:
        log.write(b"three\n")
        await expect(b"three\n")
        log.truncate(0)
        log.write(b"longer than all that was before\n")
        await expect(b"longer than all that was before\n")
        path.rename(tmp_path / "log.1")
        path.touch()
        log.write(b"late\n")
        await expect(b"late\n")
    await h.restart_server()
    path.write_bytes(b"fresh\n")
    await expect(b"fresh\n")
    await h.client.cancel(task.id)
    task = ended(await h.client.wait(task.id), "cancelled")
    assert [event.message.removeprefix(f"{path} was ") for event in task.events] == [
        "truncated.",
        "replaced; following the new file.",
    ]


async def test_the_policy_judges_the_file_that_takes_the_name(h, tmp_path):
    (path := tmp_path / "log").write_bytes(b"one\n")
    task = await h.submit("tail", {"path": str(path), "follow": True})
    async for update in h.client.watch(task.id):
        if update.output:
            path.unlink()
            path.symlink_to(h.agent_folder / "policy.toml")
    ended(update.task, "denied")
