"""A server and an agent, as processes, with `--artifacts s3://`."""

import pytest

from consortium.protocol.limits import MIB
from tests.failures.scenes import BUILT_INS, Held, lines, noise, output_of
from tests.processes import Fleet, wait_until

COUNT = 2_000_000
CONTENT = noise(24)


@pytest.fixture(scope="module")
def fleet(seaweed, tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        fleet.env |= seaweed.environment
        server = fleet.start_server("--artifacts", seaweed.new_prefix())
        fleet.add_agent("web", BUILT_INS)
        yield fleet
        assert "Traceback" not in server.log()
        assert not (server.folder / "artifacts").exists()


def test_a_command_with_large_output(fleet):
    ran = fleet.cli("exec", "web", "--", "seq", COUNT)
    assert (ran.returncode, ran.stdout) == (0, lines(COUNT))


def test_a_file_is_copied_both_ways(fleet, tmp_path):
    (tmp_path / "a").write_bytes(CONTENT)
    assert fleet.cli("cp", tmp_path / "a", f"web:{tmp_path}/b").returncode == 0
    assert fleet.cli("cp", f"web:{tmp_path}/b", tmp_path / "c").returncode == 0
    assert (tmp_path / "c").read_bytes() == CONTENT


def test_a_command_and_an_upload_go_on_after_the_server_is_killed(fleet):
    client = fleet.client()
    held = Held(fleet.folder, "killed", f"seq {COUNT}", f"seq {COUNT}")
    task = client.submit("web", "exec", held.arguments)
    held.wait_started()

    def chunks():
        for start in range(0, len(CONTENT), MIB):
            if start == 18 * MIB:
                fleet.server.kill()
                fleet.server.start()
            yield CONTENT[start : start + MIB]

    uploaded = client.put_artifact("a", chunks())
    held.finish()
    assert (client.wait(task.id).state, held.starts) == ("succeeded", 1)
    assert output_of(client, task.id) == lines(COUNT) * 2
    assert b"".join(client.read_artifact(uploaded.id)) == CONTENT


def test_a_command_waits_for_s3_to_be_restarted(fleet, seaweed):
    client = fleet.client()
    held = Held(fleet.folder, "outage", f"seq {COUNT}", f"seq {COUNT}")
    task = client.submit("web", "exec", held.arguments)
    held.wait_started()
    seaweed.kill()
    try:
        held.finish()
        wait_until(lambda: "wait until their store is back" in fleet.server.log())
        assert client.run("web", "ping").state == "succeeded"
        assert client.get_task(task.id).state == "running"
    finally:
        seaweed.start()
    assert client.wait(task.id).state == "succeeded"
    assert output_of(client, task.id) == lines(COUNT) * 2


def test_a_backup_is_refused(fleet, tmp_path):
    refused = fleet.cli("backup", "--data", fleet.server.folder, tmp_path / "backup")
    assert b"which a backup cannot include" in refused.stderr
    assert refused.returncode and not list(tmp_path.iterdir())


def test_wrong_keys_stop_a_server_with_one_line(fleet, seaweed, tmp_path):
    listen = ["--listen", fleet.free_address(), "--agent-listen", fleet.free_address()]
    command = ["server", "--data", tmp_path / "data", *listen, "--artifacts", seaweed.new_prefix()]
    ended = fleet.cli(*command, env={**fleet.env, "AWS_SECRET_ACCESS_KEY": "wrong"})
    assert ended.returncode > 0
    assert b"403 SignatureDoesNotMatch" in ended.stderr
    assert ended.stderr.count(b"\n") == 1
