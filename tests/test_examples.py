"""The examples, built and installed as a package, and found through their entry points alone."""

import csv
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tomli_w
from uv import find_uv_bin

from tests.failures.scenes import content_of
from tests.processes import PATIENCE, wait_until

EXAMPLES = Path(__file__).parent.parent / "examples"
SYSTEMCTL = """#!/bin/sh
echo "$@" >> "$0.calls"
test "$2" != worker@broken || { echo "Job failed." >&2; exit 1; }
"""


@pytest.fixture(scope="module")
def fleet(module_fleet):
    fleet, site = module_fleet, module_fleet.folder / "site"
    install = [find_uv_bin(), "pip", "install", "--python", sys.executable, "--target", site]
    subprocess.run([*install, "--reinstall", EXAMPLES], check=True, capture_output=True)
    (site / "systemctl").write_text(SYSTEMCTL)
    (site / "systemctl").chmod(0o755)
    fleet.env |= {"PYTHONPATH": str(site), "PATH": f"{site}:{os.environ['PATH']}"}
    policy = tomllib.loads((EXAMPLES / "policy.toml").read_text())
    policy["prune_files"]["paths"] = [str(fleet.folder / "builds")]
    (fleet.add_agent("web1").folder / "policy.toml").write_text(tomli_w.dumps(policy))
    return fleet


def test_only_the_named_services_restart_and_there_is_no_exec(fleet):
    client, endings = (
        fleet.client(),
        {
            "nginx": ("succeeded", "Restarted nginx."),
            "worker@broken": ("failed", "did not restart: Job failed."),
            "sshd": ("denied", "under [restart_service]"),
            "worker@*": ("failed", "not a service's name"),
            "worker@x.target": ("failed", "not a service's name"),
            "worker@x.socket": ("failed", "not a service's name"),
            "--force": ("failed", "not a service's name"),
            "nginx; reboot": ("failed", "not a service's name"),
        },
    )
    for service, (state, message) in endings.items():
        task = client.run("web1", "restart_service", {"service": service})
        assert task.state == state and message in task.message, task
    calls = (fleet.folder / "site" / "systemctl.calls").read_text()
    assert calls == "restart nginx\nrestart worker@broken\n"
    assert client.run("web1", "exec", {"argv": ["true"]}).state == "denied"


@pytest.mark.parametrize(
    "tables", ["", '[restart_service]\nusers = ["x"]\n[prune_files]\nusers = ["x"]']
)
def test_a_handler_that_is_merely_allowed_does_nothing(fleet, tables, tmp_path):
    agent = fleet.add_agent(f"careless{len(fleet.agents)}")
    (agent.folder / "policy.toml").write_text(
        f'allow = ["restart_service", "prune_files"]\n{tables}'
    )
    (old := tmp_path / "old").touch()
    os.utime(old, (0, 0))
    for capability, arguments, key in [
        ("restart_service", {"service": "systemd-poweroff"}, "argv"),
        ("prune_files", {"folder": str(tmp_path)}, "paths"),
    ]:
        task = fleet.client().run(agent.name, capability, arguments)
        assert task.state == "denied" and f"{key!r} under [{capability}]" in task.message, task
    assert old.exists()


def test_pruning_takes_turns_and_removes_only_what_is_old_and_allowed(fleet):
    builds, other = fleet.folder / "builds", fleet.folder / "other"
    for path in [other / "old", *(builds / f"old{n}" for n in range(250))]:
        path.parent.mkdir(exist_ok=True)
        path.touch()
        os.utime(path, (0, 0))
    (builds / "new").touch()
    (builds / "link").symlink_to(other)

    def prune(folder, **arguments):
        return fleet.client().run("web1", "prune_files", {"folder": str(folder), **arguments})

    assert "250 files are old" in prune(builds, at_most=249).message
    assert prune(other).state == prune(builds / "link").state == "denied"
    assert prune(builds / "missing").state == "failed"
    assert prune(builds).data == {"removed": 250}
    assert prune(builds).data == {"removed": 0}
    assert sorted(path.name for path in builds.iterdir()) == ["link", "new"]
    assert (other / "old").exists()


def test_the_stream_loses_and_repeats_no_sample_across_a_server_kill(fleet):
    client = fleet.client()
    task = client.submit("web1", "sample_load", {"samples": 150, "interval": 0.02})
    wait_until(lambda: (at := client.get_task(task.id).progress) and at.percent_complete > 15)
    fleet.server.kill()
    fleet.server.start()
    task = client.wait(task.id, PATIENCE)
    assert (task.state, task.data["samples"]) == ("succeeded", 150), task
    assert any(event.message.startswith("Resumed after") for event in task.events)
    rows = list(csv.DictReader(content_of(client, task.artifacts[0].id).decode().splitlines()))
    assert [int(row["number"]) for row in rows] == list(range(150))
    assert max(float(row["load"]) for row in rows) == pytest.approx(task.data["peak"], abs=0.006)
