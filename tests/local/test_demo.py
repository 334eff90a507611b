import subprocess
import sys

import pytest


@pytest.fixture
def scratch(fleet):
    folder = fleet.folder / "tmp"
    folder.mkdir()
    fleet.env["TMPDIR"] = str(folder)
    return folder


def test_it_runs_real_tasks_and_leaves_nothing(fleet, scratch):
    done = fleet.cli("demo")
    assert (done.returncode, done.stderr) == (0, b"")
    assert done.stdout.count(b"\nsucceeded") == 4
    assert b"\nstep 3\n" in done.stdout
    assert b"\ndenied" in done.stdout
    assert not [*scratch.iterdir(), *(fleet.folder / "home").iterdir()]


def test_a_task_that_goes_wrong_fails_it(fleet, scratch):
    code = (
        "from consortium import cli; from consortium.local import demo;"
        "demo._COUNTING = 'exit 3'; cli.main()"
    )
    done = subprocess.run([sys.executable, "-c", code, "demo"], env=fleet.env, capture_output=True)
    assert done.returncode == 1
    assert b"The demo failed" in done.stderr
    assert not list(scratch.iterdir())


def test_a_signal_cleans_up(fleet, scratch):
    process = fleet.spawn("consortium", "demo")
    assert b"step 1\n" in process.stdout
    process.terminate()
    _, errors = process.communicate()
    assert (process.returncode, errors) == (130, b"")
    assert not list(scratch.iterdir())
