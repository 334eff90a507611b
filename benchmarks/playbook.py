"""One playbook for both sides: the usual modules, with five of its 20 tasks copying a file."""

import json
import re
import shutil
import sys
from pathlib import Path

from benchmarks.errors import BenchmarkError, expect
from benchmarks.processes import run

PROGRAM = Path(sys.executable).with_name("ansible-playbook")
# SSH logs in as another user, who may not be able to reach the Python that runs this.
HOST_PYTHON = Path("/usr/bin/python3")
SITES = 5


def tasks(folder):
    for number in range(SITES):
        site = f"{folder}/site-{number}"
        yield {"file": {"path": site, "state": "directory"}}
        yield {"copy": {"content": "port = 80\n", "dest": f"{site}/conf"}}
        yield {"lineinfile": {"path": f"{site}/conf", "line": f"number = {number}"}}
        yield {"command": f"cat {site}/conf"}


def playbook_milliseconds(folder, inventory_name, inventory, environment):
    if not HOST_PYTHON.exists():
        raise BenchmarkError(f"Ansible's modules need {HOST_PYTHON}. Install python3.")
    host = folder / "host"
    host.mkdir(parents=True)
    host.chmod(0o777)
    play = {"hosts": "all", "gather_facts": False, "tasks": list(tasks(host))}
    (folder / "play.yml").write_text(json.dumps([play]))
    (folder / inventory_name).write_text(json.dumps(inventory))
    (folder / "ansible.cfg").touch()
    environment = {k: v for k, v in environment.items() if not k.startswith("ANSIBLE_")} | {
        "LC_ALL": "C.UTF-8",
        "PYTHONDONTWRITEBYTECODE": "",  # Else Ansible may be compiled anew in every worker.
        "ANSIBLE_HOME": str(folder / "home"),
        "ANSIBLE_PYTHON_INTERPRETER": str(HOST_PYTHON),
        "ANSIBLE_REMOTE_TMP": str(host / "tmp"),
    }
    seconds, output = run(PROGRAM, "-i", inventory_name, "play.yml", cwd=folder, env=environment)
    expect(
        "The tasks that changed", re.findall(r"changed=(\d+)", output), [str(len(play["tasks"]))]
    )
    for number in range(SITES):
        written = (host / f"site-{number}" / "conf").read_text()
        expect("A file that the playbook wrote", written, f"port = 80\nnumber = {number}\n")
    shutil.rmtree(folder)
    return seconds * 1000
