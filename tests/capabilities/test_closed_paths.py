"""No file capability tells what exists outside the policy's `paths`."""

import os

import pytest

from consortium.testing import Harness
from tests.stage import ended

HANDLERS = ["download", "upload", "tail", "ls"]
NAMES = ["file", "folder", "pipe", "link", "dangling", "missing"]


@pytest.fixture
async def h(tmp_path):
    for name in ("open", "closed/folder"):
        (tmp_path / name).mkdir(parents=True)
    for name in ("open/a", "closed/file", "closed/folder/x", "closed/a.conf"):
        (tmp_path / name).touch()
    os.mkfifo(tmp_path / "closed/pipe")
    (tmp_path / "closed/link").symlink_to("folder")
    (tmp_path / "closed/dangling").symlink_to("elsewhere")
    (tmp_path / "open/door").symlink_to("../closed")
    paths = [f"{tmp_path}/open", f"{tmp_path}/closed/*.conf*"]
    async with Harness(allow=HANDLERS) as harness:
        tables = "".join(f"[{name}]\npaths = {paths}\n" for name in HANDLERS)
        (harness.agent_folder / "policy.toml").write_text(f"allow = {HANDLERS}\n{tables}")
        yield harness


async def run(h, capability, path):
    arguments = {"path": path}
    if capability == "download":
        arguments = {"source": path, "glob": True}
    elif capability == "upload":
        arguments = {"destination": path, "artifact": (await h.client.put_artifact("x", b"")).id}
    return await h.run(capability, arguments)


async def assert_one_denial(h, capability, form):
    answers = set()
    for path in map(form.format, NAMES):
        answers.add(ended(await run(h, capability, path), "denied").message.replace(path, "PATH"))
    assert len(answers) == 1, answers


@pytest.mark.parametrize("capability", HANDLERS)
async def test_a_path(h, tmp_path, capability):
    for form in ("closed/{}", "closed/{}/x", "open/door/{}", "closed/{}/../../open/a"):
        await assert_one_denial(h, capability, f"{tmp_path}/{form}")
    inside = await run(h, capability, f"{tmp_path}/open/missing/x")
    assert "No such file" in ended(inside, "failed").message


async def test_a_pattern(h, tmp_path):
    for form in ("closed/{}*", "*/{}", "open/d*/{}*", "open/d*/{}", "closed/[fm.conf]*{}*"):
        await assert_one_denial(h, "download", f"{tmp_path}/{form}")
    for pattern in ("closed/*.conf", "closed/[ab].conf", "open/a*", "open/../open/?"):
        assert ended(await run(h, "download", f"{tmp_path}/{pattern}")).data["files"] == 1
    for pattern in ("closed/z*.conf", "open/z*"):
        task = await run(h, "download", f"{tmp_path}/{pattern}")
        assert "Nothing matches" in ended(task, "failed").message
