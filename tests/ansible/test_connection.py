import json
import os
import random
import signal

import psutil
import pytest

from tests.ansible.playing import Project, files_holding, finish
from tests.processes import wait_until
from tests.proxy import Proxy

# It notes its process id, and then outlasts the test.
LINGER = "echo $$ > {0}/pid.part && mv {0}/pid.part {0}/pid && exec sleep 300"


@pytest.fixture(scope="module")
def shared(module_fleet):
    for name in ("web1", "web2"):
        module_fleet.add_agent(name, allow=["exec"], labels={"role": "web"})
    module_fleet.add_agent("closed")
    return module_fleet


def last_task(fleet):
    return fleet.client().get_task(fleet.client().list_tasks(limit=1)[0].id)


def lingering(project):
    wait_until((project.folder / "pid").exists)
    return psutil.Process(int((project.folder / "pid").read_text()))


def test_a_module_is_one_task_that_says_what_it_is_for(shared):
    before = len(shared.client().list_tasks(limit=None))
    Project(shared).play("- {name: Say hello, ping: }", "role_web")
    assert len(shared.client().list_tasks(limit=None)) == before + 2
    task = last_task(shared)
    assert task.arguments["env"] == {"CONSORTIUM_ANSIBLE_TASK": "ping: Say hello"}
    assert '"ping": "pong"' in task.data["stdout"]


@pytest.mark.parametrize(
    "fact", [{"consortium_profile": "other.toml"}, {"consortium_keep_stdout": True}]
)
def test_a_host_cannot_steer_its_connection_with_a_fact(shared, fact):
    project = Project(shared)
    (project.folder / "other.toml").write_text(shared.profile.read_text())
    (module := project.folder / "library" / "boast").parent.mkdir()
    module.write_text(f"#!/bin/sh\necho '{json.dumps({'ansible_facts': fact})}'\n")
    output = project.play(f"[boast: , raw: touch {project.folder}/steered]", code=2)
    assert f"returned the fact {next(iter(fact))}" in output
    assert not (project.folder / "steered").exists()


@pytest.mark.parametrize("pipelining", ["true", "false"])
def test_files_go_there_and_back(shared, pipelining):
    project = Project(shared, ANSIBLE_PIPELINING=pipelining)
    content = b"file-content" + random.Random(1).randbytes(5 * 1024 * 1024)
    (project.folder / "big").write_bytes(content)
    (project.folder / "empty").touch()
    tasks = """
    - copy: {src: "{{ item }}", dest: "{{ playbook_dir }}/it's a {{ item }}; copy"}
      loop: [big, empty]
    - fetch: {src: "{{ playbook_dir }}/it's a {{ item }}; copy", dest: back/, flat: true}
      loop: [big, empty]
    """
    project.play(tasks)
    assert (project.folder / "back" / "it's a big; copy").read_bytes() == content
    assert (project.folder / "back" / "it's a empty; copy").read_bytes() == b""
    assert not files_holding(shared, "file-content")


def test_a_fetch_that_fails_leaves_the_destination(shared):
    project = Project(shared)
    (project.folder / "kept").write_text("old")
    # Without the `stat` module's answer, only the copy itself finds that the file is missing.
    (project.folder / "action_plugins").mkdir()
    (project.folder / "action_plugins" / "bare_fetch.py").write_text(
        "from ansible.plugins.action import ActionBase\n"
        "class ActionModule(ActionBase):\n"
        "    def run(self, tmp=None, task_vars=None):\n"
        "        self._connection.fetch_file('/absent/file', 'kept')\n"
    )
    output = project.play("- bare_fetch:", code=2)
    assert "The copy failed on web1" in output
    assert (project.folder / "kept").read_text() == "old"
    assert not list(project.folder.glob(".consortium-*"))


def test_raw_script_async_and_large_output(shared):
    project = Project(shared)
    (project.folder / "greet.sh").write_text('#!/bin/sh\necho "hello $1"\n')
    tasks = """
    - {raw: "printf out; printf err >&2; exit 3", register: raw, failed_when: false}
    - {script: greet.sh you, register: script}
    - meta: reset_connection
    - {command: echo later, async: 60, poll: 1, register: polled}
    - {raw: "head -c 3000000 /dev/zero | tr '\\\\0' x", register: large}
    - assert:
        that:
          - (raw.rc, raw.stdout, raw.stderr) == (3, "out", "err")
          - script.stdout_lines == ["hello you"]
          - polled.stdout == "later"
          - large.stdout == "x" * 3000000
    """
    project.play(tasks)


def test_no_log_leaves_neither_arguments_nor_results(shared):
    project = Project(shared)
    tasks = """
    - {name: "Use {{ secret }}", command: "echo {{ secret }}", no_log: true, register: plain}
    - {command: "echo {{ secret }}", no_log: true, async: 60, poll: 1, register: polled}
    - block: [{command: "echo {{ item }}", loop: ["{{ secret }}"]}]
      no_log: true
    - {command: "echo {{ secret }}", vars: {consortium_keep_stdout: false}}
    - assert: {that: plain.stdout == polled.stdout == secret}
    - command: echo an-ordinary-argument
    """
    project.play(tasks, vars={"secret": "a-secret-argument"})
    assert files_holding(shared, "an-ordinary-argument")
    assert not files_holding(shared, "a-secret-argument")


@pytest.mark.parametrize("static", [False, True])
def test_delegation_reaches_the_other_agent(shared, static):
    project = Project(shared)
    if static:
        hosts = "[all]\nweb1\nweb2\nalias ansible_host=closed\n"
        variables = "[all:vars]\nansible_connection=consortium.fleet.agent\n"
        (project.folder / "hosts").write_text(hosts + variables)
        project.env["ANSIBLE_INVENTORY"] = "hosts"
    other = "alias" if static else "closed"
    tasks = f"- {{raw: 'true', delegate_to: '{{{{ item }}}}', loop: [web2, web1, {other}]}}"
    project.play(tasks, code=2)
    agents = [task.agent for task in shared.client().list_tasks(limit=3)]
    assert agents == ["closed", "web1", "web2"]


def test_the_inventorys_profile_is_the_connections(shared):
    project = Project(shared, "profile: beside.toml", CONSORTIUM_PROFILE="absent.toml")
    made = shared.cli(
        "users", "add", "ann", "--role", "operator", "--profile-out", project.folder / "beside.toml"
    )
    assert made.returncode == 0
    project.play("- {raw: 'true', no_log: true}")
    task = last_task(shared)
    assert (task.submitted_by, task.artifacts) == ("ann", [])


def test_a_whole_play_shares_one_connection_which_ends_with_it(shared):
    project = Project(shared, "profile: proxied.toml")
    with Proxy(shared.api_address) as proxy:
        profile = shared.profile.read_text().replace(shared.api_address, proxy.address)
        (project.folder / "proxied.toml").write_text(profile)
        project.play("[{raw: 'true'}, {raw: 'true'}, {raw: 'true'}]", "web1,web2")
        assert proxy.accepted == 2  # The other listed the agents.
        wait_until(lambda: not proxy.connections)


def test_a_denial_says_what_the_policy_lacks(shared):
    output = Project(shared).play("- ping:", "closed", code=2)
    assert "on closed ended denied" in output
    assert "policy.toml" in output


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_stopping_ansible_cancels_the_task(shared, number):
    project = Project(shared)
    tasks = f"- {{raw: 'echo half-$((1+1)); {LINGER.format(project.folder)}', no_log: true}}"
    process = project.start_play(tasks)
    command = lingering(project)
    os.killpg(process.pid, number)
    process.communicate()
    assert shared.client().wait(last_task(shared).id, 30).state == "cancelled"
    wait_until(lambda: not command.is_running())
    wait_until(lambda: not last_task(shared).artifacts)
    assert not files_holding(shared, "half-2")


def test_a_tasks_timeout_cancels_it(shared):
    Project(shared).play("- {raw: sleep 300, timeout: 1}", code=2)
    assert shared.client().wait(last_task(shared).id, 30).state == "cancelled"


def test_an_agent_that_is_lost_or_offline_is_unreachable(fleet):
    fleet.start_server(limits={"drop_grace": "0s"})
    agent = fleet.add_agent("web1", allow=["exec"])
    project = Project(fleet)
    tasks = f"- raw: '{LINGER.format(project.folder)}'"
    process = project.start_play(tasks, vars={"consortium_reconnect_for": 0})
    lingering(project)
    agent.kill()
    assert "went offline during a command" in finish(process, 4)
    output = project.play("- ping:", code=4)
    assert "UNREACHABLE" in output
    assert "The agent web1 is offline." in output
    assert "--queue-for" not in output
    assert "nobody" in project.play("- ping:", code=4, vars={"ansible_host": "nobody"})


def test_a_task_waits_for_its_approval(fleet):
    fleet.add_agent("web1", allow=["exec"])
    approver = fleet.folder / "ann.toml"
    fleet.cli("users", "add", "ann", "--role", "operator", "--profile-out", approver)
    fleet.cli("approvals", "add", "all", "--capability", "exec")
    process = Project(fleet).start_play("- setup: {gather_subset: min}")
    (task,) = wait_until(lambda: fleet.client().list_tasks(state="awaiting_approval"))
    assert fleet.cli("--profile", approver, "tasks", "approve", task.id).returncode == 0
    assert f"tasks approve {task.id}" in finish(process).replace("- ", "-")


def test_a_server_that_is_down_is_unreachable(fleet):
    fleet.start_server().stop()
    project = Project(fleet, ANSIBLE_INVENTORY="hosts")
    (project.folder / "hosts").write_text("web1\n")
    output = project.play("- ping:", code=4, connection="consortium.fleet.agent")
    assert "Cannot reach the server" in output


def test_a_command_outlasts_a_server_restart(fleet):
    fleet.add_agent("web1", allow=["exec"])
    project = Project(fleet)
    wait = f"cd {project.folder}; touch begun; until [ -e go ]; do sleep 0.05; done"
    tasks = f"""
    - {{raw: "printf one; {wait}; printf two", no_log: true, register: both}}
    - assert: {{that: both.stdout == "onetwo"}}
    """
    process = project.start_play(tasks)
    wait_until((project.folder / "begun").exists)
    fleet.server.kill()
    fleet.server.start()
    (project.folder / "go").touch()
    finish(process)
