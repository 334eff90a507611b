"""Lists and counts on both databases, against a plain filter over a made-up past."""

import itertools
import json
import shutil
from collections import Counter
from types import SimpleNamespace

import pytest
from sqlalchemy import func, select

from benchmarks.filling import BUSY, RARE, fill
from consortium.protocol import calls
from consortium.protocol.access import Action, Grant, RoleDefinition
from consortium.server.access.audit import read_lines
from consortium.server.access.caller import Caller
from consortium.server.access.roles import Powers
from consortium.server.fleet.roster import Roster
from consortium.server.jobs.stored import read_page
from consortium.server.moving import move
from consortium.server.store import schema
from consortium.server.store.database import Database
from consortium.server.store.portable import used_bytes
from consortium.server.tasks.counts import count_tasks
from consortium.server.tasks.listing import TASK_SEARCH, likely_jobs, list_artifacts, list_tasks
from consortium.server.tasks.stored import TASK_BYTES
from tests.processes import Fleet


def reader(name, capabilities="*", target="*"):
    return Caller(
        name, Powers(name, RoleDefinition([Grant([Action.READ], [capabilities], target)]))
    )


EVERYTHING, NARROW = reader("all"), reader("user-12", "ex*", "host-00*")


@pytest.fixture(scope="module")
def past(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("past")) as fleet:
        fleet.start_server().stop()
    fill(fleet.server.folder, 2500)
    return fleet.server.folder


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def place(request, past, tmp_path_factory):
    if request.param == "sqlite":
        return past, None
    url, scratch = request.getfixturevalue("postgres").new_database(), tmp_path_factory.mktemp("pg")
    data = shutil.copytree(past, scratch / "data")
    move(data, url, (scratch / "bucket").as_uri(), print)
    return data, url


@pytest.fixture
async def site(place):
    database = Database(*place)
    site = SimpleNamespace(database=database, roster=Roster(database, 0))
    site.artifacts = SimpleNamespace(growing={})
    site.tasks = await database.rows(select(schema.tasks).order_by(schema.tasks.c.id.desc()))
    await site.roster.load()
    yield site
    await database.close()


def ids(records):
    return [each.id for each in records]


async def test_each_mix_of_task_filters(site):
    choices = {
        "agent": [None, BUSY, RARE[0], f"{BUSY}\0"],
        "capability": [None, "ping", RARE[1]],
        "state": [None, "failed", RARE[2]],
        "submitted_by": [None, site.tasks[0].submitted_by],
        "job_id": [None, next(row.job_id for row in site.tasks if row.job_id)],
    }
    for values in itertools.product(*choices.values()):
        wanted = {name: value for name, value in zip(choices, values, strict=True) if value}
        expected = ids(r for r in site.tasks if all(getattr(r, k) == wanted[k] for k in wanted))
        first = calls.ListTasks(**wanted, limit=150)
        assert ids(await list_tasks(site, EVERYTHING, first)) == expected[:150], wanted
        if expected:
            later = calls.ListTasks(**wanted, before=expected[0], limit=3)
            assert ids(await list_tasks(site, EVERYTHING, later)) == expected[1:4], wanted


async def test_a_narrow_role_sees_its_grant_and_its_own(site):
    expected = ids(
        row
        for row in site.tasks
        if (row.capability == "exec" and row.agent.startswith("host-00"))
        or row.submitted_by == NARROW.name
    )
    assert ids(await list_tasks(site, NARROW, calls.ListTasks(limit=1000))) == expected
    artifacts = await list_artifacts(site, EVERYTHING, calls.ListArtifacts())
    readable = ids(each for each in artifacts if each.task_id in expected)
    assert ids(await list_artifacts(site, NARROW, calls.ListArtifacts())) == readable != []

    def jobs(connection):
        likely = select(schema.jobs.c.id).where(likely_jobs(connection, site, NARROW))
        return set(connection.scalars(likely))

    assert await site.database.read(jobs) == {
        job.id
        for job in await site.database.rows(select(schema.jobs))
        if (job.capability == "exec" and job.first_agent.startswith("host-00"))
        or job.submitted_by == NARROW.name
    }


async def test_audit_filters(site):
    lines = await read_lines(site.database, calls.ReadAudit(limit=10_000))
    records = [json.loads(line) for line in lines]
    filters = [None, "(server)", RARE[3]], [None, "task.l", "task_"], [None, BUSY]
    for actor, action, agent, task in itertools.product(*filters, [None, site.tasks[-1].id]):
        wanted = {"actor": actor, "agent": agent, "task": task}
        expected = [
            record["seq"]
            for record in records
            if record["action"].startswith(action or "")
            and all(value in (None, record.get(name)) for name, value in wanted.items())
        ]
        for newest in (False, True):
            call = calls.ReadAudit(
                actor=actor, action=action, agent=agent, task_id=task, newest_first=newest, limit=9
            )
            found = [json.loads(line)["seq"] for line in await read_lines(site.database, call)]
            assert found == sorted(expected, reverse=newest)[:9], call


async def test_counts(site):
    periods = await count_tasks(site.database, EVERYTHING, calls.CountTasks(period=3600, periods=3))
    counted = sum((Counter(each.counts) for each in periods), Counter())
    assert counted == Counter(row.state for row in site.tasks)


async def test_a_jobs_pages_and_the_sizes_that_retention_goes_by(site):
    job = next(row.job_id for row in site.tasks if row.job_id)

    def read(connection):
        page = read_page(connection, job, schema.tasks.c.job_rank, 10, through=2**40)
        total = connection.scalar(select(func.sum(TASK_BYTES)))
        return [row.job_rank for _, row in page], total, used_bytes(connection)

    ranks, total, used = await site.database.read(read)
    assert ranks == list(range(11, 101))
    assert used > total == sum(len(row.request) + len(row.result) + 512 for row in site.tasks)


async def test_an_empty_table_has_no_kinds(database):
    assert await database.read(TASK_SEARCH.values) == {name: set() for name in TASK_SEARCH.kinds}
