import subprocess
import sys
from pathlib import Path

import pytest

from consortium.cli.group import COMMANDS


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_without_a_server(fleet, name):
    done = fleet.cli(name, "--help")
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(f"Usage: consortium {name}".encode())


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["agent"], "Did you mean 'agents'?"),
        (["run", "web1"], "CAPABILITY"),
        (["run", "web1", "ping", "--timeout", "soon"], "'soon' is not a duration"),
        (["run", "web1", "nothing"], "nothing"),
        (["run", "nobody", "ping"], "nobody"),
        (["run", "web1", "report", "txet=a"], "did you mean 'text'?"),
        (["run", "web1", "report", "text=a", "times=x"], "'times'"),
        (["run", "web1", "ping", "--\x1b[2J"], "\\x1b"),
        (["invite", "--label", "role"], "KEY=VALUE"),
        (["agents", "label", "web1"], "--remove"),
        (["agents", "list", "--profile", "missing.toml"], "missing.toml"),
        (["agents", "list", "--profile", ""], "empty"),
        (["server", "--data", ""], "empty"),
        (["tasks", "show", "nothing"], "nothing"),
    ],
)
def test_a_wrong_call_is_one_line_and_exit_2(web, words, cause):
    done = web.cli(*words)
    [line] = done.stderr.decode().splitlines()
    assert (done.returncode, done.stdout) == (2, b"")
    assert cause in line


def test_a_server_that_is_down_is_one_line_and_exit_1(fleet):
    fleet.start_server().stop()
    done = fleet.cli("agents", "list")
    [line] = done.stderr.decode().splitlines()
    assert done.returncode == 1
    assert fleet.api_address in line


@pytest.mark.skipif(sys.platform != "linux", reason="writes to /dev/full")
def test_output_to_a_full_disk_is_one_line_and_exit_1(web):
    buffered = web.env | {"PYTHONUNBUFFERED": ""}
    with Path("/dev/full").open("wb") as full:
        process = web.spawn("consortium", "agents", "list", stdout=full, env=buffered)
    [line] = process.stderr.read().splitlines()
    assert process.wait() == 1
    assert b"No space left" in line


@pytest.mark.parametrize("place", [0, 1, 2])
def test_profile_goes_anywhere_and_beats_the_variable(web, place):
    words = ["agents", "list"]
    words[place:place] = ["--profile", web.profile]
    done = web.cli(*words, env=web.env | {"CONSORTIUM_PROFILE": "missing.toml"})
    assert b"web1" in done.stdout


def test_a_piped_run_imports_nothing_heavy(web):
    command = [sys.executable, "-X", "importtime", "-m", "consortium", "run", "web1", "ping"]
    done = subprocess.run(command, env=web.env, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "consortium.client" in loaded
    assert not loaded & {"rich", "uvloop", "cryptography", "consortium.server", "consortium.agent"}
