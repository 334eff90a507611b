"""Real ansible-core, run as a user would against a `Fleet`."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

from tests.processes import PATIENCE, SCRIPTS

PLUGIN = "plugin: consortium.fleet.agents\n"


class Project:
    """A folder with an inventory file, in which Ansible's programs run."""

    def __init__(self, fleet, inventory="", **environment):
        self.folder = Path(tempfile.mkdtemp(prefix="project-", dir=fleet.folder.parent))
        self.inventory = self.folder / "fleet.consortium.yml"
        self.inventory.write_text(PLUGIN + inventory)
        (self.folder / "ansible.cfg").touch()
        self.env = {k: v for k, v in fleet.env.items() if not k.startswith("ANSIBLE_")} | {
            "HOME": str(self.folder),
            "LC_ALL": "C.UTF-8",
            "ANSIBLE_INVENTORY": str(self.inventory),
            "ANSIBLE_INVENTORY_UNPARSED_FAILED": "true",
            "ANSIBLE_PYTHON_INTERPRETER": sys.executable,
            "ANSIBLE_REMOTE_TMP": str(self.folder / "remote"),
            "ANSIBLE_ASYNC_DIR": str(self.folder / "async"),
            **environment,
        }

    def start(self, program, *arguments):
        return subprocess.Popen(
            [SCRIPTS / program, *map(str, arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            cwd=self.folder,
            env=self.env,
            start_new_session=True,
        )

    def start_play(self, tasks, hosts="web1", **keywords):
        play = {"hosts": hosts, "gather_facts": False, "tasks": yaml.safe_load(tasks), **keywords}
        (self.folder / "play.yml").write_text(yaml.safe_dump([play]))
        return self.start("ansible-playbook", "play.yml")

    def play(self, tasks, hosts="web1", code=0, **keywords):
        return finish(self.start_play(tasks, hosts, **keywords), code)

    def groups(self):
        process = self.start("ansible-inventory", "--list")
        listing, _ = process.communicate(timeout=PATIENCE)
        return {
            name: sorted(group["hosts"])
            for name, group in json.loads(listing).items()
            if "hosts" in group
        }


def finish(process, code=0):
    """All that it printed, with Ansible's line wrapping undone."""
    try:
        output = "".join(process.communicate(timeout=3 * PATIENCE))
    finally:
        process.kill()
    assert process.returncode == code, output
    assert "Traceback" not in output, output
    return re.sub(r"\s+", " ", output)


def files_holding(fleet, text):
    """Among all that the server and the agents have written, their logs included."""
    files = [path for path in fleet.folder.rglob("*") if path.is_file()]
    return [path for path in files if text.encode() in path.read_bytes()]
