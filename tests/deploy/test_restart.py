"""The unit's own command, signalled as `KillMode=process` does: the agent alone."""

import json
import re
import shlex
import signal

import psutil
import pytest

from consortium.agent.service import HANDOVER_FOLDER
from consortium.protocol import messages
from consortium.support.system.posix_handover import LOG_LIMIT
from tests.failures.scenes import Held
from tests.processes import PATIENCE, wait_until


@pytest.fixture(scope="module")
def fleet(module_fleet):
    return module_fleet


@pytest.fixture
def agent(fleet):
    agent = fleet.add_agent(f"host{len(fleet.agents)}", ["exec"])
    agent.stop()
    unit = fleet.agent_cli("service-file", "systemd", "--data", agent.folder).stdout.decode()
    agent.args = [*shlex.split(re.search("ExecStart=(.*)", unit)[1]), "--drain", "0.1s"]
    return agent.start()


def start(fleet, agent, after, before="echo $$", **arguments):
    held = Held(fleet.folder, agent.name, f"set -e; {before}", after)
    task = fleet.client().submit(agent.name, "exec", held.arguments | arguments)
    held.wait_started()
    output = wait_until(lambda: next(fleet.client().watch(task.id)).output)
    return held, task, psutil.Process(int(output[0].data))


def gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def holders_of(process):
    mark = ["consortium-agent-handover", str(process.pid)]
    return [x for x in psutil.process_iter(["cmdline"]) if (x.info["cmdline"] or [])[3:5] == mark]


def test_an_upgrade_goes_on_writing_after_a_restart_and_its_task_says_so(fleet, agent):
    after = f"echo unpacked; echo warned >&2; seq 99999 >&2; head -c {2 * LOG_LIMIT} /dev/zero"
    held, task, upgrade = start(fleet, agent, f"{after} >&2")
    assert agent.stop() == 0
    agent.start()
    task = fleet.client().wait(task.id, PATIENCE)
    log = agent.folder / HANDOVER_FOLDER / f"{task.id}.log"
    assert (task.state, task.data["stdout"]) == ("interrupted", f"{upgrade.pid}\n")
    said = f"left running, as process {upgrade.pid}. Its further output goes to {log}."
    assert said in task.message
    assert said in fleet.agent_cli("log", "--data", agent.folder).stdout.decode()
    assert len(holders_of(upgrade)) == 3
    held.finish()
    wait_until(lambda: not holders_of(upgrade))
    # Each stream has its own reader, so either may come first.
    before, stdout, after = log.read_bytes().partition(b"unpacked\n")
    assert stdout and (before + after).startswith(b"warned\n1\n")
    assert (log.stat().st_size, log.stat().st_mode & 0o777) == (LOG_LIMIT, 0o600)
    assert held.starts == 1


def test_it_goes_on_when_the_log_cannot_be_written(fleet, agent):
    (agent.folder / HANDOVER_FOLDER).touch()
    held, task, _ = start(fleet, agent, "seq 99999")
    agent.stop()
    held.finish()
    assert "output is lost" in fleet.client().wait(task.id, PATIENCE).message


def test_half_an_input_is_not_taken_for_all_of_it(fleet, agent):
    # `timeout` gives 124 only if `cat` was still waiting.
    held, task, _ = start(fleet, agent, "timeout 0.3 cat || echo $?", interactive=True)
    agent.stop()
    held.finish()
    assert "input had not ended" in fleet.client().wait(task.id, PATIENCE).message
    log = agent.folder / HANDOVER_FOLDER / f"{task.id}.log"
    assert wait_until(log.read_text) == "124\n"


def left_running(fleet, agent):
    status = fleet.agent_cli("status", "--data", agent.folder, "--json")
    return json.loads(status.stdout)["left_running"]


@pytest.mark.parametrize("before", ["echo $$", "trap '' TERM; echo $$; exec >&- 2>&-"])
def test_the_owner_sees_what_was_left_running_and_leave_stops_it(fleet, agent, before):
    _, task, command = start(fleet, agent, "true", before=before)
    agent.stop()
    log = agent.folder / HANDOVER_FOLDER / f"{task.id}.log"
    assert left_running(fleet, agent) == [{"pid": command.pid, "log": str(log)}]
    shown = fleet.agent_cli("status", "--data", agent.folder).stdout.decode()
    assert f"process {command.pid}" in shown and str(log) in shown

    neighbour = fleet.add_agent(f"beside-{agent.name}")
    assert left_running(fleet, neighbour) == []
    assert fleet.agent_cli("leave", "--data", neighbour.folder).returncode == 0
    assert not gone(command)

    done = fleet.agent_cli("leave", "--data", agent.folder)
    assert (done.returncode, gone(command)) == (0, True)
    assert f"process {command.pid}" in done.stderr.decode()
    wait_until(lambda: not holders_of(command))


def test_a_command_that_was_left_running_can_itself_leave(fleet, agent):
    held, _, _ = start(fleet, agent, f"{agent.args[0]} leave --data {agent.folder}")
    agent.stop()
    held.finish()
    assert not (agent.folder / "identity.toml").exists()


@pytest.mark.parametrize("how", ["ctrl-c", "leave", "no flag"])
def test_otherwise_a_stop_ends_the_command(fleet, agent, how):
    if how == "no flag":
        agent.stop()
        agent.args.remove("--keep-commands")
        agent.start()
    _, task, command = start(fleet, agent, "true")
    if how == "leave":
        assert fleet.agent_cli("leave", "--data", agent.folder).returncode == 0
    else:
        agent.process.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)
    assert agent.process.wait(PATIENCE) == 0
    task = fleet.client().wait(task.id, PATIENCE)
    assert (task.state, gone(command)) == ("interrupted", True)
    assert "left running" not in task.message


@pytest.mark.parametrize("step, remedy", [(-1, "Upgrade the program"), (1, "Upgrade the server")])
def test_both_ends_say_what_to_do_about_another_protocol(fleet, agent, step, remedy, tmp_path):
    version = messages.VERSION + step
    (tmp_path / "other.py").write_text(
        f"from consortium.link import socket\nsocket.VERSION = {version}\n"
    )
    agent.stop()
    agent.args += ["--handlers", str(tmp_path)]
    agent.start(wait=False)
    said = f"not {version}. {remedy}"
    wait_until(lambda: said in agent.log())
    assert said in fleet.agent_cli("status", "--data", agent.folder).stdout.decode()
    assert said in fleet.cli("agents", "list", agent.name).stderr.decode()
    assert fleet.server.log().count(f"The agent {agent.name} is refused") == 1
    agent.stop()
