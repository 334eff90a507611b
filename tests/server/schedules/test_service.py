"""A real server and agent. Only the schedules' clock is set by the test."""

import json
import sqlite3
import time
from contextlib import closing

import pytest

from consortium.agent import handler
from consortium.client import AsyncClient, Profile
from consortium.errors import ConflictError, InvalidRequestError, PermissionDeniedError
from consortium.framework.agents import BaseAgentCapability
from consortium.framework.options import SingleValueOption
from consortium.protocol.access import ApprovalRule
from consortium.testing import Harness

HOUR = 3600
# Far enough ahead that nothing is due by the real clock, which a restarted server has at first.
START = (time.time() // HOUR + 48) * HOUR + 1800
SECRET = "correct-horse-battery"


class Hold(BaseAgentCapability):
    name = "hold"


class Unlock(BaseAgentCapability):
    name = "unlock"
    options = (SingleValueOption(name="password", secret=True),)


@handler("hold")
async def hold(task):
    await task.recv()


@handler("unlock")
async def unlock(task):
    await task.send(success=task.arguments["password"] == SECRET)


class Calendar(Harness):
    async def _start_server(self):
        self.server = await super()._start_server()
        return self.server

    async def go_to(self, hours):
        """Returns the first schedule's last firing. It is due at 0.5, 1.5 and so on."""
        self.server.schedules.clock = lambda: START + hours * HOUR
        await self.server.schedules.fire_due()
        found = await self.client.list_schedules()
        return found[0].last if found else None

    async def add(self, capability="ping", arguments=None, client=None, **options):
        return await (client or self.client).add_schedule(
            "hourly", "0 * * * *", self.agent_name, capability, arguments, **options
        )

    async def jobs(self):
        return len(await self.client.list_jobs())

    async def user(self, name, role):
        token, ours = (await self.client.add_user(name, role)).token, self.client.profile
        return AsyncClient(Profile(ours.url, ours.ca, token))


@pytest.fixture
async def calendar():
    async with Calendar([Hold, Unlock], [hold, unlock]) as calendar:
        await calendar.go_to(0)
        yield calendar


async def test_time_spent_waiting_for_the_database_counts_as_lateness(calendar, monkeypatch):
    await calendar.add(catch_up=60)
    schedules, database = calendar.server.schedules, calendar.server.resources.database
    rows, hours = database.rows, [0.5]

    async def slow_rows(query):
        hours.append(0.9)
        return await rows(query)

    monkeypatch.setattr(database, "rows", slow_rows)
    schedules.clock = lambda: START + hours[-1] * HOUR
    await schedules.fire_due()
    assert (await calendar.go_to(0.9)).outcome == "missed"


async def test_once_for_each_time_through_crashes_and_clock_steps(calendar):
    await calendar.add()
    assert await calendar.go_to(0.49) is None
    path = calendar.server_folder / "consortium.db"
    with closing(sqlite3.connect(path)) as database:
        before = database.execute("SELECT progress FROM schedules").fetchone()
    first = await calendar.go_to(0.5)
    await calendar.client.wait_job(first.job_id)
    # As if the server had died with the job stored and the schedule not yet moved on.
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE schedules SET progress = ?", before)
    await calendar.restart_server()
    again = await calendar.go_to(1.2)
    assert (again.job_id, again.outcome, again.job_state) == (first.job_id, "started", "succeeded")
    await calendar.restart_server()
    for hours in (-5, 0.5, 1.4):
        assert await calendar.go_to(hours) == again
    assert (await calendar.go_to(1.5)).job_id != first.job_id
    assert await calendar.jobs() == 2


async def test_missed_times_and_pauses(calendar):
    await calendar.add()
    missed = await calendar.go_to(5)
    assert (missed.outcome, missed.due_at.timestamp()) == ("missed", START + 4.5 * HOUR)
    late = await calendar.go_to(9.6)
    assert (late.outcome, late.due_at.timestamp()) == ("started", START + 9.5 * HOUR)
    assert (await calendar.client.pause_schedule("hourly")).next_at is None
    await calendar.go_to(12.51)
    resumed = await calendar.client.resume_schedule("hourly")
    assert resumed.next_at.timestamp() == START + 13.5 * HOUR
    await calendar.client.remove_schedule("hourly")
    assert await calendar.go_to(13.5) is None
    assert await calendar.jobs() == 1
    lines = await calendar.client.read_audit(action="schedule.")
    actions = [json.loads(line)["action"].removeprefix("schedule.") for line in lines]
    assert actions == ["added", "fired", "fired", "paused", "resumed", "removed"]


@pytest.mark.parametrize(("overlap", "outcome"), [(False, "overlapped"), (True, "started")])
async def test_overlap(calendar, overlap, outcome):
    await calendar.add("hold", overlap=overlap)
    first = await calendar.go_to(0.5)
    assert [(await calendar.go_to(hours)).outcome for hours in (1.5, 2.5)] == [outcome] * 2
    await calendar.client.cancel_job(first.job_id)
    await calendar.client.wait_job(first.job_id)
    assert (await calendar.go_to(3.5)).outcome == "started"


async def test_the_owners_present_rights_and_approval_rules(calendar):
    admin = calendar.client
    async with await calendar.user("ann", "operator") as ann:
        await calendar.add(client=ann)
    await admin.set_user_role("ann", "viewer")
    refused = await calendar.go_to(0.5)
    assert refused.outcome == "refused" and "may not run ping" in refused.message
    await admin.set_user_role("ann", "operator")
    await admin.save_approval_rule(ApprovalRule("careful", ["ping"]))
    held = await calendar.go_to(1.5)
    assert held.job_state == "awaiting_approval"
    await admin.approve_job(held.job_id)
    job = await admin.wait_job(held.job_id)
    assert (job.state, job.submitted_by) == ("succeeded", "ann")
    await admin.remove_user("ann")
    async with await calendar.user("bob", "operator") as other:
        assert "was removed" in (await calendar.go_to(2.5)).message
        with pytest.raises(PermissionDeniedError):
            await other.pause_schedule("hourly")


async def test_a_secret_is_sealed_and_still_arrives(calendar):
    with pytest.raises(InvalidRequestError):
        await calendar.add("unlock", {"password": SECRET}, batch=0)
    added = await calendar.add("unlock", {"password": SECRET}, idempotency_key="once")
    assert await calendar.add("unlock", {"password": SECRET}, idempotency_key="once") == added
    with pytest.raises(ConflictError):
        await calendar.add()
    await calendar.restart_server()
    job = await calendar.client.wait_job((await calendar.go_to(0.5)).job_id)
    assert job.state == "succeeded"
    assert SECRET not in repr(added)
    files = list(calendar.server_folder.glob("consortium.db*"))
    assert files and not any(SECRET.encode() in path.read_bytes() for path in files)
