import asyncio
import time

import pytest

from consortium.errors import PermissionDeniedError
from consortium.protocol.audit import AuditError, Verifier
from consortium.server.access import audit
from tests.server.access.office import Office, grant


def verified(lines, kept=None):
    verifier = Verifier(kept)
    for line in lines:
        verifier.feed(line)
    return verifier.finish()


async def test_each_act_and_denial_is_there_with_no_token():
    async with Office(allow=["exec"]) as office:
        admin, start = office.client, len(await office.audit())
        user = await office.user(grant("run", "exec"))
        await user.run("test-agent", "exec", {"command": "true"})
        with pytest.raises(PermissionDeniedError):
            await user.list_users()
        await user.delete_artifact((await user.put_artifact("a", b"a")).id)
        await office.require_approval("ls")
        await admin.remove_approval_rule("rule2")
        await admin.set_user_role(user.name, "viewer")
        await admin.remove_role("role-of-user1")
        await admin.remove_user(user.name)
        invite = await admin.create_invite()
        await office.enrol("web1", invite.token)
        await admin.label_agent("web1", {"a": "b"})
        await admin.revoke_agent("web1")
        records, lines = (await office.audit())[start:], await office.audit_lines()
    assert [f"{each['actor']} {each['action']}" for each in records] == [
        *("admin role.saved", "admin user.added", "admin token.created"),
        *("user1 task.launched", "(server) task.ended"),
        *("user1 access.denied", "user1 artifact.deleted"),
        *("admin approval_rule.saved", "admin approval_rule.removed"),
        *("admin user.changed", "admin role.removed", "admin token.revoked", "admin user.removed"),
        *("admin invite.created", "admin agent.enrolled"),
        *("admin agent.labelled", "admin agent.revoked"),
    ]
    assert records[3]["message"]["arguments"]["command"] == "true"
    assert records[3]["techniques"] == ["T1059"]
    for secret in (admin.profile.token, user.profile.token, invite.token):
        assert secret not in "".join(lines)
    assert verified(lines).seq == len(lines)


async def test_pruning_keeps_the_log_verifiable():
    async with Office() as office:
        too_old = verified((await office.audit_lines())[:1])
        for _ in range(2):
            kept = verified(await office.audit_lines())
            between = time.time()
            await office.run("ping")
            await audit.prune(office.server.resources.database, between)
            await office.restart_server()
            lines = await office.audit_lines()
            assert len(lines) == 3
            assert verified(lines, kept).seq == kept.seq + 3
    with pytest.raises(AuditError, match="were removed"):
        verified(lines[1:])
    with pytest.raises(AuditError, match="pruned"):
        verified(lines, too_old)


async def test_a_cancel_that_changes_nothing_leaves_no_record():
    async with Office() as office:
        await office.require_approval("ping")
        task = await office.submit("ping")
        await asyncio.gather(*(office.client.cancel(task.id) for _ in range(5)))
        assert len(await office.audit(action="task.cancelled")) == 1


async def test_a_user_cannot_delete_the_recording_of_their_own_shell():
    async with Office(allow=["shell"]) as office:
        user = await office.user(role="operator")
        task = await user.submit("test-agent", "shell")
        await user.send_input(task.id, [b"exit\n"])
        (recording,) = (await user.wait(task.id)).artifacts
        with pytest.raises(PermissionDeniedError, match="administer"):
            await user.delete_artifact(recording.id)
        await office.client.delete_artifact(recording.id)
