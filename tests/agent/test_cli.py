import json
from dataclasses import replace
from pathlib import Path

import pytest

from consortium.agent.leaving import _signal_agent
from consortium.protocol.invites import Invite
from consortium.support.files import lock_folder
from tests.processes import Fleet


@pytest.fixture(scope="module")
def served(module_fleet):
    module_fleet.start_server()
    return module_fleet


@pytest.fixture
def enroll(served, tmp_path):
    """Enrols into tmp_path/agent, always with the same single-use invite."""
    token = served.client().create_invite().token

    def run(*words, token=token, **options):
        place = ("--data", tmp_path / "agent", "--name", tmp_path.name.replace("_", "-"))
        return served.agent_cli("enroll", *filter(None, [token]), *place, *words, **options)

    run.token = token
    return run


def status(fleet, folder):
    return json.loads(fleet.agent_cli("status", "--data", folder, "--json").stdout)


@pytest.mark.parametrize("source", ["file", "stdin"])
def test_a_token_file_may_have_a_bom_and_crlf(enroll, tmp_path, source):
    file = tmp_path / "token"
    file.write_bytes(f"\ufeff{enroll.token}\r\n\r\n".encode())
    given = file if source == "file" else "-"
    done = enroll("--token-file", given, token=None, input=file.read_bytes())
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_bad_policy_spends_no_invite(enroll, tmp_path):
    (tmp_path / "bad.toml").write_text('alow = ["ping"]')
    assert enroll("--policy", tmp_path / "bad.toml").returncode == 2
    assert enroll("--allow", "EXEC").returncode == 2
    assert not (tmp_path / "agent").exists()
    assert enroll().returncode == 0


def test_a_failed_enrolment_leaves_no_permission_behind(served, enroll, tmp_path):
    expired = served.client().create_invite(ttl=0.001).token
    assert enroll("--allow", "exec", token=expired).returncode == 1
    assert enroll().returncode == 0
    assert status(served, tmp_path / "agent")["allowed"] == ["ping", "facts"]


def test_enrolling_again_changes_nothing(enroll, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in (tmp_path / "agent").iterdir()}

    assert b"full control" in enroll("--allow", "exec, download").stderr
    before = contents()
    again = enroll("--allow", "shell")
    assert again.returncode == 0
    assert b"Already enrolled" in again.stdout
    assert b"--allow was not applied" in again.stderr
    with Fleet(tmp_path / "other") as other:
        other.start_server()
        assert enroll(token=other.client().create_invite().token).returncode == 1
    assert contents() == before


@pytest.mark.parametrize(
    ("words", "allowed", "kept_as"),
    [
        ([], ["ping"], "policy.toml"),
        (["--allow", "ls"], ["ping", "facts", "ls"], "policy.toml.old"),
    ],
)
def test_a_policy_put_there_beforehand_is_not_lost(
    served, enroll, tmp_path, words, allowed, kept_as
):
    folder = tmp_path / "agent"
    folder.mkdir()
    (folder / "policy.toml").write_text('allow = ["ping"]')
    assert enroll(*words).returncode == 0
    assert status(served, folder)["allowed"] == allowed
    assert (folder / kept_as).read_text() == 'allow = ["ping"]'


@pytest.mark.parametrize("name", ["start", "status", "log", "pause", "resume", "leave"])
def test_a_folder_with_no_agent_is_a_wrong_call(served, tmp_path, name):
    done = served.agent_cli(name, "--data", tmp_path / "typo")
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 2
    assert "typo" in line
    assert not (tmp_path / "typo").exists()


def test_the_owner_sees_pauses_and_leaves(fleet):
    agent = fleet.add_agent("mine")

    def owner(*words):
        done = fleet.agent_cli(*words, "--data", agent.folder)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    assert f"running as process {agent.pid}, connected" in owner("status")
    owner("pause")
    assert status(fleet, agent.folder)["paused"]
    assert fleet.client().run("mine", "ping").state == "denied"
    owner("resume")
    assert fleet.client().run("mine", "ping").state == "succeeded"

    fleet.server.stop()
    assert "activity log" in owner("leave")
    assert agent.process.wait() == 0
    assert {path.name for path in agent.folder.iterdir()} - {"lock"} == {
        "activity.jsonl",
        "policy.toml",
    }
    events = [json.loads(line)["event"] for line in owner("log", "--json").splitlines()]
    assert events == ["denied", "started", "finished"]
    assert "ping for admin" in owner("log", "-n", "1")


def test_leave_signals_no_process_that_is_not_the_agent(served, tmp_path):
    stranger = served.spawn("consortium-agent", "enroll", "--token-file", "-")
    (tmp_path / "status.json").write_text(json.dumps({"pid": stranger.pid}))
    with lock_folder(tmp_path, "agent"):
        _signal_agent(tmp_path)
    stranger.communicate(b"no token")
    assert stranger.returncode == 2


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads /proc")
def test_an_idle_agent_loads_no_heavy_library(served):
    maps = Path(f"/proc/{served.add_agent('idle').pid}/maps").read_text()
    assert "/picows/" in maps
    assert "/cryptography/" not in maps
    assert "/psutil/" not in maps


def test_the_owner_allows_and_disallows_while_the_agent_runs(fleet):
    folder = fleet.add_agent("mine").folder

    def run():
        return fleet.client().run("mine", "exec", {"command": "true"})

    assert "`consortium-agent allow exec`" in run().message
    done = fleet.agent_cli("allow", "ls,exec", "--data", folder)
    assert b"Allowed: ping, facts, ls, exec" in done.stdout
    assert b"full control" in done.stderr
    assert run().state == "succeeded"
    assert fleet.agent_cli("disallow", "exec", "ls", "--data", folder).returncode == 0
    assert run().state == "denied"
    missing = fleet.agent_cli("allow", "ls", "--data", folder / "typo")
    assert (missing.returncode, b"--data" in missing.stderr) == (2, True)


def test_a_name_that_is_not_built_in_is_pointed_out(served, enroll, tmp_path):
    assert b"Did you mean 'exec'?" in enroll("--allow", "exce").stderr
    done = served.agent_cli("allow", "count", "--data", tmp_path / "agent")
    [line] = done.stderr.splitlines()
    assert b"count is not built in" in line


def test_an_invite_that_names_loopback_says_how_to_reach_other_hosts(served, enroll):
    invite = replace(Invite.decode(enroll.token), addresses=(served.free_address(),))
    done = enroll(token=invite.encode())
    assert (done.returncode, b"--advertise" in done.stderr) == (1, True)
