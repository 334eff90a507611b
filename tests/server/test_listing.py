"""Every list, paged, against a plain filter over all that is stored."""

import itertools
import json
import sqlite3
from contextlib import closing

import pytest

from benchmarks.filling import BUSY, RARE, fill
from consortium.client import Client, Profile
from consortium.protocol.access import Action, Grant
from tests.processes import Fleet


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("listing")) as site:
        site.start_server().stop()
        fill(site.profile.parent, 2500)
        with closing(sqlite3.connect(site.profile.with_name("consortium.db"))) as database:
            database.row_factory = sqlite3.Row
            site.tasks = database.execute("SELECT * FROM tasks ORDER BY id DESC").fetchall()
        site.server.start()
        yield site


def ids(records):
    return [each.id for each in records]


def test_each_mix_of_task_filters(site):
    job = next(row["job_id"] for row in site.tasks if row["job_id"])
    choices = {
        "agent": [None, BUSY, RARE[0]],
        "capability": [None, "ping", RARE[1]],
        "state": [None, "failed", RARE[2]],
        "submitted_by": [None, site.tasks[0]["submitted_by"]],
        "job_id": [None, job],
    }
    for values in itertools.product(*choices.values()):
        wanted = {name: value for name, value in zip(choices, values, strict=True) if value}
        expected = [r["id"] for r in site.tasks if all(r[k] == v for k, v in wanted.items())]
        assert ids(site.client().list_tasks(**wanted, limit=None)) == expected, wanted
        if expected:
            assert (
                ids(site.client().list_tasks(**wanted, before=expected[0], limit=3))
                == expected[1:4]
            )


@pytest.mark.parametrize(("user", "arguments"), [("user-12", None), ("user-5", {"command": "no"})])
def test_a_narrow_role_sees_its_grant_and_its_own(site, user, arguments):
    admin = site.client()
    admin.save_role(user, [Grant([Action.READ], ["ex*"], "host-00*", arguments)])
    token = admin.add_user(user, user).token

    def granted(row):
        return not arguments and row["capability"] == "exec" and row["agent"].startswith("host-00")

    expected = [row["id"] for row in site.tasks if granted(row) or row["submitted_by"] == user]
    artifacts = [each.id for each in admin.list_artifacts() if each.task_id in expected]
    assert arguments or (expected and artifacts)
    with Client(Profile(admin.profile.url, admin.profile.ca, token)) as client:
        assert ids(client.list_tasks(limit=None)) == expected
        assert ids(client.list_tasks(limit=7)) == expected[:7]
        assert ids(client.list_artifacts()) == artifacts


def test_audit_filters_cover_indexed_and_newer_records(site):
    client = site.client()
    client.label_agent(BUSY, {"just": "now"})
    records = [json.loads(line) for line in client.read_audit(limit=10_000)]
    filters = [None, "admin", RARE[3]], [None, "task.e", "agent."], [None, BUSY]
    for actor, action, agent, task in itertools.product(*filters, [None, site.tasks[-1]["id"]]):
        wanted = {"actor": actor, "agent": agent, "task": task}
        expected = [
            record["seq"]
            for record in records
            if record["action"].startswith(action or "")
            and all(value in (None, record.get(name)) for name, value in wanted.items())
        ]
        for newest in (False, True):
            lines = client.read_audit(
                actor=actor, action=action, agent=agent, task_id=task, newest_first=newest, limit=9
            )
            assert [json.loads(line)["seq"] for line in lines] == sorted(expected, reverse=newest)[
                :9
            ]


def test_agents_users_tokens_and_artifacts_page(site):
    client = site.client()
    names = [agent.name for agent in client.list_agents()]
    assert names == sorted(set(names)) and len(names) == 1002
    assert [a.name for a in client.list_agents("role=web", after="host-0007", limit=1)] == [
        "host-0017"
    ]
    assert client.list_agents(online=True) == []
    for name in ("v2", "v1"):
        client.add_user(name, "viewer")
    assert [user.name for user in client.list_users("viewer", after="v1")] == ["v2"]
    tokens, artifacts = client.list_tokens(), client.list_artifacts()
    assert client.list_tokens(after=tokens[0].id, limit=1) == tokens[1:2]
    assert client.list_artifacts(before=artifacts[3].id, limit=2) == artifacts[4:6]
    assert client.list_artifacts(owner=RARE[3]) == artifacts[-1:]
