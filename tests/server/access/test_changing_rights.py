"""Rights that change while a task, a wait or the change itself is under way."""

import asyncio

import pytest

from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol import calls
from consortium.protocol.access import ApprovalRule
from consortium.testing import Limits
from tests.processes import async_wait_until
from tests.server.access.office import Office, grant
from tests.server.rig import held
from tests.stage import ended, forever

HOST = "test-agent"


async def test_a_queued_task_needs_its_grant_when_its_turn_comes():
    async with Office(limits=Limits(running_per_agent=1)) as office:
        release, wait = held()
        await office.start(wait, forever)
        user = await office.user(grant("run", "ping"))
        task = ended(await user.submit(HOST, "ping"), "queued")
        await office.client.set_user_role(user.name, "viewer")
        release.set()
        assert "may no longer run" in ended(await user.wait(task.id), "denied").message
        assert await office.audit(action="task.launched", actor=user.name) == []


async def test_a_queued_task_waits_for_a_rule_that_has_come_to_cover_it():
    async with Office(limits=Limits(running_per_agent=1)) as office:
        release, wait = held()
        blocker = await office.start(wait, forever)
        user = await office.user(role="operator")
        task, behind = await user.submit(HOST, "ping"), await user.submit(HOST, "facts")
        await office.require_approval("ping")
        release.set()
        await office.client.wait(blocker.id)
        ended(await user.wait(behind.id), "succeeded")
        await office.restart_server()
        await office.held(task)
        await office.client.approve(task.id)
        ended(await user.wait(task.id), "succeeded")
        records = await office.audit(task_id=task.id)
        actions = ["submitted", "held", "approved", "launched", "ended"]
        assert [each["action"] for each in records] == [f"task.{each}" for each in actions]


async def test_a_later_batch_waits_once_a_label_brings_it_under_a_rule():
    async with Office() as office:
        await office.enrol("absent")
        await office.require_approval("ping", target="env=prod")
        user = await office.user(role="operator")
        job = await user.submit_job("*", "ping", batch=1, queue_for=60)
        first, second = await user.job_tasks(job.id)
        await office.client.label_agent(HOST, {"env": "prod"})
        await user.cancel(first.id)

        async def waiting():
            return (await user.get_job(job.id)).approvals

        assert [each.agents for each in await async_wait_until(waiting)] == [[HOST]]
        await office.client.approve_job(job.id)
        assert ended(await user.wait(second.id), "succeeded").approval.approved_by == "admin"


async def test_a_removed_users_name_is_never_given_out_again():
    async with Office() as office:
        admin, user = office.client, await office.user(grant("run", "ping"))
        await admin.remove_user(user.name)
        await admin.remove_role(f"role-of-{user.name}")
        for name in (user.name, user.name.upper()):
            with pytest.raises(ConflictError, match="removed user's"):
                await admin.add_user(name, "viewer")
            await office.restart_server()
        assert [each.name for each in await admin.list_users()] == ["admin"]


@pytest.mark.parametrize("how", ["wait", "watch"])
async def test_a_wait_for_a_job_needs_its_grant_at_the_end_too(how):
    async with Office() as office:
        await office.require_approval("ping")
        job = await (await office.user(role="operator")).submit_job("test-*", "ping")
        reader = await office.user(grant("read", "ping"))
        call = calls.WaitJob(job.id, 30) if how == "wait" else calls.WatchJob(job.id, 0, 30)
        waiting = asyncio.create_task(reader._connection.call(call))
        await asyncio.sleep(0)
        await reader.get_job(job.id)
        await office.client.save_role(f"role-of-{reader.name}", [], [])
        await office.client.approve_job(job.id)
        with pytest.raises(PermissionDeniedError):
            await waiting


async def test_a_stored_change_is_in_force_though_its_caller_left(monkeypatch):
    async with Office() as office:
        directory = office.server.resources.directory
        commit, stored, left = directory._commit, asyncio.Event(), asyncio.Event()

        async def slow_commit(*changes):
            await commit(*changes)
            stored.set()
            await left.wait()

        monkeypatch.setattr(directory, "_commit", slow_commit)
        saving = asyncio.create_task(office.client.save_approval_rule(ApprovalRule("all", ["*"])))
        await stored.wait()
        saving.cancel()
        await asyncio.wait([saving])
        await office.client.server_info()
        left.set()
        await async_wait_until(office.client.list_approval_rules)
        ended(await office.submit("ping"), "awaiting_approval")
