import json
import os
import re
import signal
import termios
from contextlib import contextmanager

import psutil
import pytest

from tests.processes import PATIENCE, wait_until
from tests.terminal import Terminal


@pytest.fixture(scope="module")
def fleet(module_fleet):
    module_fleet.add_agent("web1", allow=["shell"])
    module_fleet.add_agent("locked")
    return module_fleet


@contextmanager
def shell(fleet, *args, **size):
    """A plain `sh`, so that nothing depends on the account's own shell or enters its history."""
    with Terminal(fleet, "shell", "web1", *args, **size) as terminal:
        wait_until(lambda: not terminal.modes()[3] & termios.ICANON)
        terminal.type(b" unset HISTFILE; exec env PS1='ready'\\> sh\r")
        terminal.expect(b"ready>")
        yield terminal
        assert terminal.modes() == terminal.first_modes


def last_task(fleet):
    client = fleet.client()
    return client.wait(client.list_tasks(limit=1)[0].id, PATIENCE)


def recording(fleet, task):
    (artifact,) = [each for each in task.artifacts if each.name == "shell.cast"]
    assert artifact.complete
    return list(map(json.loads, b"".join(fleet.client().read_artifact(artifact.id)).splitlines()))


def test_size_resize_exit_code_and_recording(fleet):
    with shell(fleet, rows=57, cols=90) as terminal:
        terminal.type(b"echo $(stty size) $TERM\r")
        terminal.expect(b"57 90 vt100")
        terminal.resize(30, 100)
        terminal.type(b"stty size\r")
        terminal.expect(b"30 100")
        terminal.type(b"exit 7\r")
        assert terminal.exit_code() == 7
    header, *events = recording(fleet, last_task(fleet))
    assert (header["version"], header["width"], header["height"]) == (2, 90, 57)
    assert [event[1:] for event in events if event[1] != "o"] == [["r", "100x30"]]
    assert "30 100" in "".join(text for _, _, text in events)
    assert "shell" in fleet.agent_cli("log", "--data", fleet.agents["web1"].folder).stdout.decode()


def test_ctrl_c_reaches_the_foreground_job(fleet):
    with shell(fleet) as terminal:
        terminal.type(b"sh -c 'echo $((6 * 7))up; exec sleep 300'\r")
        terminal.expect(b"42up")
        terminal.type(b"\x03")
        terminal.expect(b"ready>")
        terminal.type(b"exit\r")
        assert terminal.exit_code() == 130


def test_keys_that_are_not_shown_are_stored_nowhere(fleet):
    with shell(fleet) as terminal:
        terminal.type(b"stty -echo; echo $((6 * 7))ask; read word; echo ${#word}long; exit\r")
        terminal.expect(b"42ask")
        terminal.type(b"open-sesame\r")
        terminal.expect(b"11long")
        assert terminal.exit_code() == 0
    files = [path for path in fleet.folder.rglob("*") if path.is_file()]
    assert [path for path in files if b"11long" in path.read_bytes()]
    assert not [path for path in files if b"open-sesame" in path.read_bytes()]


@pytest.mark.parametrize("way", ["escape", "cancel", signal.SIGTERM, signal.SIGHUP])
def test_any_end_restores_the_terminal_and_stops_the_job(fleet, way):
    with shell(fleet) as terminal:
        terminal.type(b"sh -c 'echo job $$ $((6 * 7))up; exec sleep 300'\r")
        terminal.expect(b"42up")
        job = psutil.Process(int(re.findall(rb"job (\d+)", terminal.screen)[0]))
        if way == "escape":
            terminal.type(b"~.")
        elif way == "cancel":
            fleet.client().cancel(fleet.client().list_tasks(limit=1)[0].id)
        else:
            terminal.process.send_signal(way)
        assert terminal.exit_code() == 255
    task = last_task(fleet)
    assert task.state == "cancelled"
    assert "42up" in "".join(event[2] for event in recording(fleet, task)[1:])
    assert not job.is_running() or job.status() == psutil.STATUS_ZOMBIE


def test_closing_hangs_up_on_background_jobs_but_spares_nohup(fleet):
    def has_ended(job):
        try:
            return job.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    with shell(fleet) as terminal:
        terminal.type(b"sleep 300 & a=$!; nohup sleep 300 >/dev/null 2>&1 & b=$!\r")
        terminal.type(b"echo jobs $a $b $((6 * 7))up\r")
        terminal.expect(b"42up")
        pids = re.findall(rb"jobs (\d+) (\d+)", terminal.screen)[0]
        plain, spared = (psutil.Process(int(pid)) for pid in pids)
        wait_until(lambda: plain.name() == spared.name() == "sleep")
        terminal.type(b"~.")
        assert terminal.exit_code() == 255
    try:
        assert last_task(fleet).state == "cancelled"
        wait_until(lambda: has_ended(plain))
        assert not has_ended(spared)
    finally:
        spared.kill()


@pytest.mark.parametrize("args", [["locked"], ["web1", "--user", "no-such-user"]])
def test_a_shell_that_never_started_has_no_recording(fleet, args):
    assert fleet.cli("shell", *args, input=b"").returncode == 255
    assert last_task(fleet).artifacts == []


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")
def test_another_user_owns_the_terminal(fleet):
    with shell(fleet, "--user", "nobody") as terminal:
        terminal.type(b"echo is-$(id -un) >/dev/tty; exit\r")
        terminal.expect(b"is-nobody")
        assert terminal.exit_code() == 0


def test_piped_input_ends_the_shell(fleet):
    done = fleet.cli("shell", "web1", input=b" unset HISTFILE; echo $((6 * 7))up\n")
    assert (done.returncode, b"42up" in done.stdout) == (0, True)


def test_a_denied_shell_says_so(fleet):
    with Terminal(fleet, "shell", "locked") as terminal:
        terminal.expect(b"denied")
        assert (terminal.exit_code(), terminal.modes()) == (255, terminal.first_modes)
