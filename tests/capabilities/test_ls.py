import os
import pwd

import pytest

from consortium.testing import Harness
from tests.stage import ended
from tests.trees import THEN


@pytest.fixture
async def h():
    async with Harness(allow=["ls"]) as harness:
        yield harness


async def ls(h, path, state="succeeded", **arguments):
    return ended(await h.run("ls", {"path": str(path), **arguments}), state)


async def test_each_kind_of_entry(h, tmp_path):
    (path := tmp_path / "a\udcff").write_bytes(b"abc")
    path.chmod(0o640)
    os.utime(path, (THEN, THEN))
    (tmp_path / "b").mkdir()
    (tmp_path / "c").symlink_to("nowhere")
    os.mkfifo(tmp_path / "d")
    entries = (await ls(h, tmp_path)).data["entries"]
    assert entries[0] == {
        "name": r"$'a\xff'",
        "type": "file",
        "size": 3,
        "mode": "0640",
        "owner": pwd.getpwuid(os.geteuid()).pw_name,
        "modified": "2017-07-14T02:40:00+00:00",
    }
    assert [entry["type"] for entry in entries[1:]] == ["folder", "link", "FIFO"]
    assert entries[2]["target"] == "nowhere"
    assert (await ls(h, rf"$'{tmp_path}/a\xff'")).data["entries"][0]["size"] == 3


@pytest.mark.parametrize(
    ("target", "limit"), [("x", 700), ("x" * 4000, 5000)], ids=["count", "size"]
)
async def test_a_long_listing_comes_in_pages_that_say_so(h, tmp_path, target, limit):
    expected = [f"{number:04}" for number in range(1400)]
    for name in expected:
        (tmp_path / name).symlink_to(target)
    first = await ls(h, tmp_path, limit=limit)
    assert f"of 1,400 entries. For more, add after={first.data['next']}" in first.message
    second = await ls(h, tmp_path, limit=limit, after=first.data["next"])
    assert [entry["name"] for entry in first.data["entries"] + second.data["entries"]] == expected
    assert "next" not in second.data


async def test_what_cannot_be_listed(h, tmp_path):
    assert "No such file" in (await ls(h, tmp_path / "missing", "failed")).message
    await ls(h, h.agent_folder, "denied")


async def test_a_special_file_is_listed_without_being_opened(h, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path, kind in {tmp_path / "pipe": "FIFO", os.devnull: "device"}.items():
        [entry] = (await ls(h, path)).data["entries"]
        assert (entry["name"], entry["type"]) == (str(path), kind)
