"""The script runs for real, but for `systemctl`, and for the dependencies, which are borrowed."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig
from pathlib import Path

from uv import find_uv_bin

from tests.processes import PATIENCE, AgentProcess

CHECKOUT = Path(__file__).parents[2]


def test_a_new_host_waits_for_its_package_and_server_enrols_and_can_run_it_again(fleet, tmp_path):
    build = [find_uv_bin(), "build", "--wheel", "--python", sys.executable, "-o", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    (tmp_path / "systemctl").write_text(f'#!/bin/sh\necho "$@" >> "{tmp_path}/calls"\n')
    (tmp_path / "systemctl").chmod(0o755)
    (tmp_path / "python3").symlink_to(sys.executable)
    fleet.start_server()
    invite, token = fleet.client().create_invite().token, tmp_path / "token"
    fleet.server.stop()
    fleet.env |= {"PYTHONPATH": sysconfig.get_path("purelib")}
    env = fleet.env | {
        "PATH": f"{tmp_path}:{os.environ['PATH']}",
        "PACKAGE": str(next(tmp_path.glob("*.whl"))),
        "TOKEN_FILE": str(token),
        "NAME": "new",
        "ALLOW": "exec",
        "PREFIX": str(tmp_path / "opt"),
        "DATA": str(tmp_path / "data"),
        "UNITS": str(tmp_path),
        "PAUSE": "0.5",
        **dict.fromkeys(("PIP_NO_DEPS", "PIP_NO_INDEX", "PIP_IGNORE_INSTALLED"), "1"),
    }
    script = CHECKOUT / "deploy" / "first-boot.sh"

    token.write_text(invite[:-9])
    wheel = Path(env["PACKAGE"])
    away = wheel.rename(tmp_path / "not-yet")
    with subprocess.Popen(script, env=env, stderr=subprocess.PIPE, text=True) as booting:
        assert any("No such file" in line for line in booting.stderr)
        away.rename(wheel)
        assert (booting.stderr.read().count("cut short"), booting.wait(PATIENCE)) == (1, 2)
    assert not (tmp_path / "calls").exists()

    token.write_text(f"{invite}\n")
    with subprocess.Popen(script, env=env, stderr=subprocess.PIPE, text=True) as booting:
        assert "Cannot reach the server" in booting.stderr.readline()
        fleet.server.start()
        assert booting.wait(PATIENCE) == 0
    assert not token.exists()
    assert "enable --now" in (tmp_path / "calls").read_text()

    unit = (tmp_path / "consortium-agent.service").read_text()
    command = shlex.split(re.search("ExecStart=(.*)", unit)[1])
    assert command[0] == str(tmp_path / "opt" / "bin" / "consortium-agent")
    fleet.start(AgentProcess(fleet, tmp_path / "data", command, "new"))
    assert subprocess.run(script, env=env).returncode == 0
    assert fleet.client().run("new", "exec", {"command": "true"}).state == "succeeded"
