import asyncio
import hashlib
from types import SimpleNamespace

import pytest

from consortium.agent import handler
from consortium.capabilities.ping import Ping
from consortium.errors import ConflictError, NotFoundError, PermissionDeniedError
from consortium.framework.agents import BaseAgentCapability
from consortium.framework.options import SECRET_MASK, SingleValueOption
from consortium.protocol import calls
from consortium.testing import Limits
from tests.processes import async_wait_until
from tests.server.access.office import Office, grant
from tests.stage import ended, forever

HOST = "test-agent"
SECRET = "correct-horse-91b4"


class Deploy(BaseAgentCapability):
    name = "deploy"
    mitre_attack_techniques = frozenset({"T1072"})
    options = (SingleValueOption(name="version"), SingleValueOption(name="key", secret=True))

    async def on_launch(self, message):
        if message.arguments.get("version") == "latest":
            message.arguments["version"] = "2.0"
            message.data = {"header": f"Bearer {message.arguments.get('key')}"}
            message.payload = b"manifest"
        return message


@pytest.fixture
async def scene():
    received = []

    @handler("deploy")
    async def deploy(task):
        received.append((task.arguments, task.data, task.payload and await task.payload.load()))
        await task.send()

    async with Office([Deploy], [deploy], allow=["exec", "upload"]) as office:
        await office.require_approval("deploy", "exec", "upload")
        junior = await office.user(role="operator")
        yield SimpleNamespace(office=office, junior=junior, senior=office.client, got=received)


async def test_nothing_is_sent_until_a_second_person_agrees(scene):
    task = await scene.junior.submit(HOST, "deploy", {"version": "1.0"})
    assert (task.state, task.approval.interactive) == ("awaiting_approval", False)
    assert task.approval.message.arguments == {"version": "1.0"}
    with pytest.raises(PermissionDeniedError, match="second person"):
        await scene.junior.approve(task.id)
    with pytest.raises(PermissionDeniedError, match="interactive"):
        await scene.junior.send_input(task.id, [b"more"])
    await scene.office.restart_server()
    ended(await scene.junior.run(HOST, "ping"))
    assert scene.got == []
    await scene.senior.approve(task.id)
    assert ended(await scene.junior.wait(task.id)).approval.approved_by == "admin"
    assert scene.got == [({"version": "1.0"}, {}, None)]


async def test_an_admin_cannot_approve_their_own_task_either(scene):
    with pytest.raises(PermissionDeniedError, match="second person"):
        await scene.senior.approve((await scene.office.submit("deploy")).id)


async def test_a_denied_cancelled_or_orphaned_task_is_never_sent(scene):
    denied, cancelled, orphaned = [await scene.junior.submit(HOST, "deploy") for _ in range(3)]
    task = await scene.senior.deny(denied.id, "not on a Friday")
    assert ended(task, "denied").message == "Denied by admin: not on a Friday"
    await scene.junior.cancel(cancelled.id)
    await scene.senior.remove_user(scene.junior.name)
    for task, state in ((denied, "denied"), (cancelled, "cancelled"), (orphaned, "cancelled")):
        ended(await scene.senior.wait(task.id), state)
        with pytest.raises(ConflictError, match="already ended"):
            await scene.senior.approve(task.id)
    assert scene.got == await scene.office.audit(action="task.launched") == []
    assert len(await scene.office.audit(action="task.refused", agent=HOST)) == 1


async def test_a_task_that_nobody_approves_expires():
    async with Office(limits=Limits(approval_wait=0.1)) as office:
        await office.require_approval("*")
        assert "Nobody approved" in ended(await office.run("ping"), "expired").message


@pytest.mark.parametrize("restart", [False, True])
async def test_a_changed_message_is_approved_again_and_exactly_it_is_sent(scene, restart):
    task = await scene.junior.submit(HOST, "deploy", {"version": "latest"})
    await scene.senior.approve(task.id)
    shown = (await scene.office.held(task, 2)).approval.message
    if restart:
        await scene.office.restart_server()
    assert shown.payload_sha256 == hashlib.sha256(b"manifest").hexdigest()
    with pytest.raises(ConflictError, match="revision 2"):
        await scene.senior.approve(task.id, 1)
    assert scene.got == []
    await scene.senior.approve(task.id, 2)
    ended(await scene.junior.wait(task.id))
    assert scene.got == [(shown.arguments, shown.data, b"manifest")]
    assert shown.arguments == {"version": "2.0"}
    records = await scene.office.audit(task_id=task.id)
    assert [each["action"].removeprefix("task.") for each in records] == (
        ["submitted", "approved", "changed", "approved", "launched", "ended"]
    )
    launched = records[4]
    assert (launched["actor"], launched["approved_by"]) == (scene.junior.name, "admin")
    assert launched["message"]["arguments"] == shown.arguments
    assert launched["techniques"] == ["T1072"]


async def test_a_secret_reaches_the_host_but_no_approver_or_auditor(scene):
    task = await scene.junior.submit(HOST, "deploy", {"version": "latest", "key": SECRET})
    await scene.senior.approve(task.id)
    again = await scene.office.held(task, 2)
    assert again.approval.message.data == {"header": f"Bearer {SECRET_MASK}"}
    await scene.senior.approve(task.id, 2)
    done = ended(await scene.senior.wait(task.id))
    outsider = await scene.office.user(grant("run", "deploy", version="1"))
    with pytest.raises(PermissionDeniedError):
        await outsider.run(HOST, "deploy", {"key": SECRET})
    assert scene.got[0][0]["key"] == SECRET
    assert SECRET not in repr([task, again, done, await scene.office.audit_lines()])


async def test_an_approver_is_told_of_input_and_sees_no_output(scene):
    approver = await scene.office.user(grant("approve", "exec"))
    task = await scene.junior.submit(HOST, "exec", {"command": "cat", "interactive": True})
    assert (await approver.get_task(task.id)).approval.interactive
    waiting = asyncio.create_task(approver.wait(task.id))
    await approver.get_task(task.id)
    await approver.approve(task.id)
    await approver.approve(task.id)  # As the SDK repeats a call whose reply was lost.
    with pytest.raises(PermissionDeniedError):
        await anext(approver.watch(task.id))
    await scene.junior.send_input(task.id, [b"private", {"end": True}])
    assert ended(await scene.junior.wait(task.id)).data["stdout"] == "private"
    with pytest.raises(PermissionDeniedError):
        await waiting


@pytest.mark.parametrize("ruled", ["ping", "builtin.ping"])
@pytest.mark.parametrize("replaced", [False, True])
async def test_a_built_in_has_no_name_that_a_rule_misses(ruled, replaced):
    class OwnPing(Ping):
        name = "ping"

    async with Office([OwnPing] if replaced else []) as office:
        await office.require_approval(ruled)
        assert (await office.submit("builtin.ping")).state == "awaiting_approval"


async def test_a_rule_covers_its_target_and_roles_and_cannot_be_misspelt(scene):
    await scene.office.require_approval("ping", target="env=prod", roles=["operator"])
    ended(await scene.junior.run(HOST, "ping"))
    await scene.senior.label_agent(HOST, {"env": "prod"})
    ended(await scene.senior.run(HOST, "ping"))
    assert (await scene.junior.submit(HOST, "ping")).state == "awaiting_approval"
    with pytest.raises(NotFoundError, match="Did you mean 'shell'"):
        await scene.office.require_approval("shel")


async def test_an_upload_cannot_change_under_its_approval(scene, tmp_path):
    create = calls.CreateArtifact("script", "the-same-key")
    artifact = await scene.junior._connection.call(create)
    arguments = {"artifact": artifact.id, "destination": str(tmp_path)}
    task = await scene.junior.submit(HOST, "upload", arguments)
    with pytest.raises(ConflictError, match="still being written"):
        await scene.senior.approve(task.id)
    await scene.junior.write_artifact(artifact.id, [b"harmless"])
    await scene.junior.delete_artifact(artifact.id)
    with pytest.raises(ConflictError, match="needs approval"):
        await scene.junior._connection.call(create)


async def test_a_job_approval_that_is_refused_leaves_no_record(scene, tmp_path):
    artifact = await scene.junior.create_artifact("script")
    arguments = {"artifact": artifact.id, "destination": str(tmp_path)}
    job = await scene.junior.submit_job("test-*", "upload", arguments)
    with pytest.raises(ConflictError, match="still being written"):
        await scene.senior.approve_job(job.id)
    assert await scene.office.audit(action="job.approved") == []


async def test_approving_again_is_no_way_to_watch_a_task(scene):
    async def report(capability):
        capability.event_logger.info("private")
        await forever(capability)

    await scene.office.require_approval("scripted")
    approver = await scene.office.user(grant("approve", "scripted"))
    task = await scene.office.start(report, forever)
    await approver.approve(task.id)

    async def events():
        return (await scene.senior.get_task(task.id)).events

    await async_wait_until(events)
    assert (await approver.approve(task.id)).events == []


@pytest.mark.parametrize("revision", [1, 2])
async def test_an_approval_does_not_outweigh_a_lost_grant(scene, revision):
    task = await scene.junior.submit(HOST, "deploy", {"version": "latest"})
    if revision == 2:
        await scene.senior.approve(task.id)
        await scene.office.held(task, 2)
    await scene.senior.set_user_role(scene.junior.name, "viewer")
    await scene.senior.approve(task.id, revision)
    assert "may no longer run" in ended(await scene.senior.wait(task.id, 30), "denied").message
    assert scene.got == []
