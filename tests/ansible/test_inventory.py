from pathlib import Path

import pytest
import yaml

import consortium
from tests.ansible.playing import PLUGIN, Project, finish
from tests.processes import wait_until

TEMPLATE = "{{ 6 * 7 }}"


@pytest.fixture(scope="module")
def fleet(module_fleet):
    fleet = module_fleet
    odd = {"team/name": "a b:c", "5g": "on", "spare": "", "город": "Köln"}
    fleet.add_agent("web1", labels={"role": "web", **odd})
    for name in ("db1", "localhost", "role_web", "all"):
        fleet.add_agent(name, labels={"role": "db"}).stop()
    wait_until(lambda: fleet.client().count_agents().online == 1)
    return fleet


def test_labels_are_groups_and_misleading_names_are_left_out(fleet):
    project = Project(fleet)
    names = ("role_web", "team_name_a_b_c", "_5g_on", "spare_", "город_Köln")
    assert project.groups() == {"role_db": ["db1"]} | {name: ["web1"] for name in names}
    output = finish(project.start("ansible-inventory", "--graph"))
    for name in ("localhost", "role_web", "all"):
        assert f"The agent {name} is left out" in output


@pytest.mark.parametrize(
    ("setting", "host"), [("target: db*", "db1"), ("online_only: true", "web1")]
)
def test_selection(fleet, setting, host):
    groups = Project(fleet, setting).groups()
    assert {name for hosts in groups.values() for name in hosts} == {host}


def test_constructed_groups_and_variables(fleet):
    settings = """
strict: true
compose: {tier: consortium_labels.role | upper}
groups: {absent: not consortium_online}
keyed_groups: [{key: tier, prefix: tier}]
"""
    groups = Project(fleet, settings).groups()
    assert (groups["absent"], groups["tier_WEB"]) == (["db1"], ["web1"])


def test_a_file_with_a_byte_order_mark_and_crlf(fleet):
    project = Project(fleet)
    project.inventory.write_text(f"{PLUGIN}\ntarget: db1\n", "utf-8-sig", newline="\r\n")
    assert project.groups() == {"role_db": ["db1"]}


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("targets: db1", "Unknown key 'targets'"),
        ("profile: absent.toml", "absent.toml"),
        ("target: ''", "target"),
        ("target:", "'target' is empty"),
        ("profile:", "'profile' is empty"),
        ("profile: ''", "'profile' is empty"),
    ],
)
def test_a_mistake_lists_no_host(fleet, setting, complaint):
    assert complaint in finish(Project(fleet, setting).start("ansible-inventory", "--list"), 1)


def test_a_hosts_facts_are_never_templated(fleet):
    # The agent reports whatever its system calls itself.
    hook = fleet.folder / "hook"
    hook.mkdir()
    (hook / "sitecustomize.py").write_text(
        f"import platform, socket\nplatform.node = socket.gethostname = lambda: {TEMPLATE!r}\n"
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(fleet.env, "PYTHONPATH", str(hook))
        fleet.add_agent("odd")
    try:
        project = Project(fleet, "target: odd\ncompose: {called: consortium_facts.hostname ~ '!'}")
        tasks = """
        - debug: {msg: "<{{ consortium_facts.hostname }}|{{ hostvars.odd.called }}>"}
        - debug: {var: consortium_facts}
        """
        output = project.play(tasks, "odd")
    finally:
        fleet.client().revoke_agent("odd")
    assert f"<{TEMPLATE}|{TEMPLATE}!>" in output
    assert f'"hostname": "{TEMPLATE}"' in output


@pytest.mark.parametrize(("kind", "name"), [("inventory", "agents"), ("connection", "agent")])
def test_ansible_doc_shows_the_plugins(fleet, kind, name):
    process = Project(fleet).start("ansible-doc", "-t", kind, f"consortium.fleet.{name}")
    assert "profile" in finish(process)


def test_the_collection_has_the_packages_version():
    galaxy = (
        Path(consortium.__file__).parents[1] / "ansible_collections/consortium/fleet/galaxy.yml"
    )
    assert yaml.safe_load(galaxy.read_text())["version"] == consortium.__version__
