import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.processes import PATIENCE, wait_until
from tests.terminal import Terminal

HOSTS = ["0777", "web1", "web2"]


@pytest.fixture(scope="module")
def fleet(module_fleet):
    for name in HOSTS:
        module_fleet.add_agent(name, allow=["exec"], labels={"role": "web"})
    module_fleet.add_agent("locked")
    return module_fleet


def last_task(fleet):
    client = fleet.client()
    return client.wait(client.list_tasks(limit=1)[0].id, PATIENCE)


def test_bytes_and_the_exit_code_pass_through(fleet):
    done = fleet.cli("exec", "0777", "--", r"printf 'a\377\204b\033'; printf '\0e' >&2; exit 7")
    assert (done.returncode, done.stdout, done.stderr) == (7, b"a\xff\x84b\x1b", b"\0e")


def test_several_words_are_an_argv(fleet, tmp_path):
    options = ["--cwd", tmp_path, "--env", "V=cn=a,dc=b"]
    script = 'printf "%s\n" "$0" "$V" "$(pwd -P)"'
    done = fleet.cli("exec", "web1", *options, "--", "sh", "-c", script, "x=1; echo $x")
    assert done.stdout.decode().splitlines() == ["x=1; echo $x", "cn=a,dc=b", str(tmp_path)]


@pytest.mark.parametrize("size", [0, 50_000_000])
def test_piped_input_arrives_whole(fleet, size):
    data = os.urandom(size)
    done = fleet.cli("exec", "web1", "--", "cat", input=data)
    assert (done.returncode, done.stdout == data, done.stderr) == (0, True, b"")


@pytest.mark.parametrize(("flags", "stdin"), [([], subprocess.DEVNULL), (["-n"], subprocess.PIPE)])
def test_no_input_channel(fleet, flags, stdin):
    process = fleet.spawn("consortium", "exec", "web1", *flags, "--", "cat", stdin=stdin)
    assert process.wait(PATIENCE) == 0
    assert last_task(fleet).arguments["interactive"] is False


def test_ends_while_its_input_is_still_open(fleet):
    process = fleet.spawn("consortium", "exec", "web1", "--", "echo hi")
    assert (process.wait(PATIENCE), process.stderr.read()) == (0, b"")


@pytest.mark.parametrize(
    ("args", "code", "cause"),
    [
        (["locked", "--", "true"], 255, b"locked: denied"),
        (["nobody", "--", "true"], 255, b"nobody"),
        (["web1", "--timeout", "0.2s", "--", "sleep 300"], 255, b"timed_out"),
        (["web1", "--cwd", "/no/such", "--", "true"], 255, b"/no/such"),
        (["web1", "--", "echo", os.fsdecode(b"a\xff")], 255, rb"'a\xff' is not UTF-8"),
        (["web1"], 255, b"Missing argument"),
        (["web1", "--", "no-such-program", "x"], 127, b"no-such-program"),
    ],
)
def test_faults_name_their_cause(fleet, args, code, cause):
    done = fleet.cli("exec", *args)
    assert (done.returncode, done.stdout) == (code, b"")
    assert cause in done.stderr
    assert len(done.stderr.splitlines()) == 1


def test_a_terminal_gets_whole_characters_and_no_controls(fleet):
    command = r"printf '\303'; sleep 0.1; printf '\251\033[2J\377\r'; sleep 0.1; printf '\nend'"
    with Terminal(fleet, "exec", "web1", "--", command) as terminal:
        terminal.expect(b"end")
        assert terminal.exit_code() == 0
    assert terminal.screen.decode() == "é\\x1b[2J\\xff\r\nend"


def test_several_hosts_give_whole_lines_and_share_the_input(fleet):
    command = "printf 'half '; sleep 0.1; cat; printf tail"
    done = fleet.cli("exec", "role=web", "--", command, input=b"whole\n")
    expected = [f"{host} | {line}" for host in HOSTS for line in ("half whole", "tail")]
    assert (done.returncode, sorted(done.stdout.decode().splitlines())) == (0, expected)


@pytest.mark.parametrize("flags", [[], ["--batch", "1"]])
def test_stdout_has_each_line_once_and_no_summary(fleet, flags):
    done = fleet.cli("exec", "role=web", "-n", *flags, "--", "echo hi")
    assert sorted(done.stdout.decode().splitlines()) == [f"{host} | hi" for host in HOSTS]
    assert done.stderr.decode().splitlines()[-1] == f"3 hosts succeeded: {', '.join(HOSTS)}"


def test_results_that_have_scrolled_away_are_folded_at_the_end(fleet):
    done = fleet.cli("exec", "role=web", "-n", "--", "seq 20")
    assert done.stderr.decode().splitlines()[1:] == ["    1", "    2", "    3", "    ..."]


def test_a_job_that_took_input_is_not_offered_for_a_retry(fleet):
    done = fleet.cli("exec", "role=web", "--", "cat; false", input=b"x\n")
    assert (done.returncode, b"jobs retry" in done.stderr) == (1, False)


def test_a_forgotten_double_dash_is_named(fleet):
    done = fleet.cli("exec", "web1", "ls", "-l")
    assert (done.returncode, b"Put -- before the command" in done.stderr) == (255, True)
    assert b"Put --" not in fleet.cli("exec", "web1", "--bach", "1", "--", "ls").stderr


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs a full device")
@pytest.mark.parametrize("args", [["web1"], ["web1", "--json"], ["role=web"]])
def test_a_full_stdout_is_named(fleet, args):
    with Path("/dev/full").open("wb") as full:
        process = fleet.spawn("consortium", "exec", *args, "-n", "--", "echo hi", stdout=full)
    assert process.wait(PATIENCE) == 255
    error = b"Error: Cannot write the output: No space left on device.\n"
    assert process.stderr.read().endswith(error)


def test_a_host_that_ends_early_holds_up_no_others_input(fleet):
    done = fleet.cli("exec", "locked,web1", "--", "wc -c", input=bytes(20_000_000))
    assert (done.returncode, done.stdout.split()) == (1, [b"web1", b"|", b"20000000"])
    assert b"locked | denied" in done.stderr


def test_json_is_one_task_a_line_with_notices_on_stderr(fleet):
    done = fleet.cli("exec", "role=web", "--json", "--", "echo hi; exit 3")
    tasks = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(task["agent"] for task in tasks) == HOSTS
    assert {task["data"]["stdout"] for task in tasks} == {"hi\n"}
    assert (done.returncode, done.stderr) == (1, b"3 tasks: 3 failed\n")


def test_detach(fleet):
    done = fleet.cli("exec", "web1", "--detach", "--json", "--", "cat; echo hi")
    task = fleet.client().wait(json.loads(done.stdout)["id"], PATIENCE)
    assert (done.returncode, task.data["stdout"]) == (0, "hi\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_cancels_the_task(fleet, number):
    process = fleet.spawn("consortium", "exec", "web1", "--", "echo up; exec sleep 300")
    assert process.stdout.readline() == b"up\n"
    process.send_signal(number)
    assert (process.wait(PATIENCE), last_task(fleet).state) == (255, "cancelled")


@pytest.mark.parametrize("rest", ["yes", "echo lone; exec sleep 300"])
def test_a_closed_stdout_cancels_the_task(fleet, tmp_path, rest):
    command = f"echo up; until [ -e go ]; do sleep 0.01; done; {rest}"
    process = fleet.spawn("consortium", "exec", "web1", "--cwd", tmp_path, "--", command)
    assert process.stdout.readline() == b"up\n"
    process.stdout.close()
    (tmp_path / "go").touch()
    assert (process.wait(PATIENCE), process.stderr.read()) == (255, b"")
    assert last_task(fleet).state == "cancelled"


def test_input_and_output_outlast_a_killed_server(fleet, tmp_path):
    first, second = os.urandom(3_000_000), os.urandom(3_000_000)
    with (copy := tmp_path / "copy").open("wb") as stdout:
        process = fleet.spawn("consortium", "exec", "web1", "--", "cat", stdout=stdout)
    process.stdin.write(first)
    process.stdin.flush()
    wait_until(lambda: copy.stat().st_size > 1_000_000)
    fleet.server.kill()
    fleet.server.start()
    _, stderr = process.communicate(second, PATIENCE)
    assert (process.returncode, stderr, copy.read_bytes() == first + second) == (0, b"", True)
