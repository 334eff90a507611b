"""A real tmpfs under the server or the agent. Where mounting is not allowed, these are skipped."""

import errno

import pytest

from consortium.agent import journal
from consortium.errors import LimitError
from tests.processes import wait_until
from tests.server.rig import Rig, fill, small_disk

MIB = 1 << 20


def gated(fleet, size):
    """Start a command that prints `size` bytes once the returned gate exists."""
    gate, started = fleet.folder / "gate", fleet.folder / "started"
    command = f"echo >> {started}; until [ -e {gate} ]; do sleep 0.02; done; yes | head -c {size}"
    task = fleet.client().submit("web", "exec", {"command": command})
    wait_until(started.exists)
    return task, gate


def output(client, task):
    return b"".join(each.data for update in client.watch(task.id) for each in update.output)


def refuses(client):
    try:
        client.submit("web", "ping")
    except LimitError as error:
        return "full" in str(error)
    return False


@pytest.mark.parametrize("size", [1000, 3 * MIB])
def test_the_server_refuses_new_work_and_keeps_what_it_accepted(fleet, size):
    with small_disk(fleet.profile.parent, 32) as disk:
        fleet.add_agent("web", allow=["exec"])
        client = fleet.client()
        task, gate = gated(fleet, size)
        ballast = fill(disk)
        wait_until(lambda: refuses(client))
        gate.touch()
        wait_until(lambda: any(text in fleet.server.log() for text in ("Cannot write", " waits")))
        assert client.get_task(task.id).state == "running"
        ballast.unlink()
        assert client.wait(task.id, timeout=30).state == "succeeded"
        assert output(client, task) == b"y\n" * (size // 2)
        wait_until(lambda: not refuses(client))
        assert client.run("web", "ping").state == "succeeded"
        assert "Traceback" not in fleet.server.log()


def test_artifacts_leave_the_reserve_and_can_be_deleted_from_a_full_disk(fleet):
    with small_disk(fleet.profile.parent, 16) as disk:
        fleet.add_agent("web")
        client = fleet.client()
        with pytest.raises(LimitError, match="disk is full"):
            client.put_artifact("large", bytes(16 * MIB))
        (partial,) = client.list_artifacts()
        assert 8 * MIB < partial.size <= 12 * MIB
        fill(disk)
        client.delete_artifact(partial.id)
        wait_until(lambda: not refuses(client))
        assert client.run("web", "ping").state == "succeeded"


def test_an_agent_with_a_full_disk_holds_output_until_the_server_is_back(fleet):
    with small_disk(fleet.folder / "agents", 4) as disk:
        agent = fleet.add_agent("web", allow=["exec"])
        client = fleet.client()
        task, gate = gated(fleet, 3 * MIB)
        ballast = fill(disk)
        fleet.server.kill()
        gate.touch()
        wait_until(lambda: list((agent.folder / "journal" / "spool").iterdir()))
        fleet.server.start()
        assert client.wait(task.id, timeout=30).state == "succeeded"
        assert output(client, task) == b"y\n" * (3 * MIB // 2)
        ballast.unlink()
        assert client.run("web", "ping").state == "succeeded"
        assert (fleet.folder / "started").read_text() == "\n"
        assert "Traceback" not in agent.log()


async def test_an_agent_that_cannot_write_its_journal_starts_nothing(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    started = []

    async def host(task):
        started.append(task.id)
        await task.send()

    async with Rig() as rig:
        with monkeypatch.context() as patch:
            patch.setattr(journal, "_sync", full)
            assert "No space left" in (await rig.play(host=host, ends="denied")).message
        assert not started
        await rig.play(host=host)
