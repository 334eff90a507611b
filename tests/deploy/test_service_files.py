import plistlib
import subprocess
from pathlib import Path

import pytest

from tests.processes import SCRIPTS

DEPLOY = Path(__file__).parents[2] / "deploy"
AWKWARD = 'a "b" 100%n $HOME \\ ;'


def printed(program, *words):
    done = subprocess.run([program, "service-file", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    "name, program, words",
    [
        ("consortium-agent.service", "consortium-agent", "systemd /var/lib/consortium-agent root"),
        ("consortium-server.service", "consortium", "systemd /var/lib/consortium consortium"),
        ("consortium.agent.plist", "consortium-agent", "launchd /var/db/consortium-agent root"),
    ],
)
def test_the_files_in_deploy_are_what_the_programs_print(name, program, words):
    manager, data, user = words.split()
    text = printed(SCRIPTS / program, manager, "--data", data, "--user", user)
    assert (DEPLOY / name).read_text() == text.replace(str(SCRIPTS), "/opt/consortium/bin")


@pytest.mark.parametrize("program", ["consortium", "consortium-agent"])
def test_systemd_accepts_the_unit_and_reads_its_paths_as_given(program, tool, tmp_path):
    link = tmp_path / "100% odd" / program
    link.parent.mkdir()
    link.symlink_to(SCRIPTS / program)
    unit = tmp_path / "checked.service"
    unit.write_text(printed(link, "systemd", "--data", tmp_path / AWKWARD))
    verify = [tool("systemd-analyze"), "verify", unit]
    # It only warns of a key or a value that it does not know.
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 0 and unit.name not in done.stderr, done.stderr
    dump = subprocess.run(
        verify, capture_output=True, text=True, env={"SYSTEMD_LOG_LEVEL": "debug"}
    )
    assert r'a \"b\" 100%n \$\$HOME \\ ;"' in dump.stdout
    assert ("KillMode: process" in dump.stdout) == (program == "consortium-agent")
    assert not (tmp_path / AWKWARD).exists()


def test_the_launchd_job_holds_whole_paths(tmp_path):
    folder, agent = str(tmp_path / f"<{AWKWARD}&>"), str(SCRIPTS / "consortium-agent")
    job = plistlib.loads(printed(agent, "launchd", "--data", folder, "--handlers", "h").encode())
    words = ["--data", folder, "--handlers", str(Path("h").absolute()), "--keep-commands"]
    assert job["ProgramArguments"] == [agent, "start", *words]


@pytest.mark.parametrize("words", [["--data", "/a\nUser=root"], ["--user", "me\nUser=root"]])
def test_no_value_can_add_a_line(fleet, words):
    done = fleet.agent_cli("service-file", "systemd", *words)
    assert (done.returncode, done.stdout) == (2, b"")
