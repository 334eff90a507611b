import json
import os
import pty
import re


def test_output_events_and_data_are_plain_escaped_lines(web):
    done = web.cli("run", "web1", "report", "text=007", "tag=a=b", "env=K=no")
    lines = done.stdout.decode().splitlines()
    assert (done.returncode, done.stderr) == (0, b"grumble\n")
    assert sorted(lines[:2]) == ["café", r"warning: \x1b[2J[bold]x"]
    assert lines[2:-1] == [
        "text:  007",
        "times: 1",
        "tag:",
        "  - a=b",
        "env:",
        "  K: no",
        "rows:",
        "  a   b",
        r"  1   \x1b[2J[bold]x",
        "  22",
    ]
    assert lines[-1].startswith("succeeded in ")


def test_with_several_hosts_each_line_names_its_own_and_one_failure_is_exit_1(web):
    done = web.cli("run", "role=web", "report", "text=web22")
    *lines, tally = done.stdout.decode().splitlines()
    assert done.returncode == 1
    assert {line[:8] for line in lines} == {"web1  | ", "web22 | "}
    assert any(re.fullmatch(r"web22 \| failed after \S+: not here", line) for line in lines)
    assert tally == "2 tasks: 1 succeeded, 1 failed"


def test_json_is_one_task_a_line_and_nothing_else(web):
    done = web.cli("run", "web*", "report", "text=é", "--json")
    tasks = [json.loads(line) for line in done.stdout.splitlines()]
    assert sorted(task["agent"] for task in tasks) == ["web1", "web22"]
    assert {(task["data"]["text"], task["data"]["stdout"]) for task in tasks} == {("é", "café\n")}
    assert done.stderr == b""


def test_an_errored_task_points_to_its_traceback(web):
    done = web.cli("run", "web1", "report", "text=raise")
    assert done.returncode == 1
    assert b"Traceback" not in done.stdout
    shown = web.cli(*done.stdout.decode().rpartition(": consortium ")[2].split())
    assert b'raise KeyError("broken on purpose")' in shown.stdout
    assert rb"warning: \x1b[2J[bold]x  n=1" in shown.stdout


def test_help_comes_from_the_options(web):
    text = " ".join(web.cli("run", "web1", "report", "--help").stdout.decode().split())
    for part in (
        "Usage: consortium run web1 report text=TEXT [NAME=VALUE]... Say back what was given.",
        "text=TEXT What to say. [required]",
        "times=INTEGER [default: 1; more than 0]",
        "tone=soft|loud",
        "tag=TEXT [repeatable]",
        "env=KEY=TEXT [repeatable]",
        "--timeout",
    ):
        assert part in text


def test_timeout_ends_the_task(web):
    done = web.cli("run", "web1", "linger", "--timeout", "100ms", "--json")
    assert (done.returncode, json.loads(done.stdout)["state"]) == (1, "timed_out")


def test_a_terminal_shows_progress_with_host_text_as_text(web):
    ours, theirs = pty.openpty()
    environment = web.env | {"TERM": "xterm", "COLUMNS": "100"}
    process = web.spawn(
        "consortium", "run", "web1", "linger", stdout=theirs, stderr=theirs, env=environment
    )
    os.close(theirs)
    with os.fdopen(ours, "rb", buffering=0) as terminal:
        screen = b""
        while rb"50% half \x1b[2J[bold]x" not in screen or b"tick" not in screen:
            screen += terminal.read(4096)
        process.terminate()
        while b"cancelled" not in screen:
            screen += terminal.read(4096)
        assert process.wait() == 1
    assert b"\x1b[2J" not in screen
