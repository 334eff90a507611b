import asyncio
from dataclasses import replace

import pytest

from consortium.errors import AuthenticationError, ConflictError, InvalidRequestError, NotFoundError
from consortium.protocol.invites import Invite
from tests.processes import async_wait_until, wait_until
from tests.server.access.office import Office


@pytest.fixture
async def rig():
    async with Office() as rig:
        yield rig


@pytest.mark.parametrize("uses", [1, 3])
async def test_an_invite_has_exactly_its_uses_even_in_a_rush(rig, uses):
    token = (await rig.client.create_invite(uses=uses, labels={"role": "web"})).token
    rush = [rig.enrol(f"web{number}", token) for number in range(5)]
    results = await asyncio.gather(*rush, return_exceptions=True)
    assert sum("already been used" in str(each) for each in results) == 5 - uses
    await rig.restart_server()
    with pytest.raises(AuthenticationError, match="already been used"):
        await rig.enrol("late", token)
    assert len(await rig.client.list_agents("role=web")) == uses


async def test_an_expired_invite(rig):
    with pytest.raises(AuthenticationError, match=r"expired at .* `consortium invite`"):
        await rig.enrol("web", ttl=0)


async def test_open_invites_are_listed_until_revoked(rig):
    admin = rig.client
    await admin.create_invite(ttl=0)
    invite, other = await admin.create_invite(uses=3), await admin.create_invite()
    await rig.enrol("web1", invite.token)
    first, second = listed = await admin.list_invites()
    assert {each.id: each.uses_left for each in listed} == {invite.id: 2, other.id: 1}
    assert await admin.list_invites(limit=1) == [first]
    assert await admin.list_invites(after=first.id) == [second]
    for wrong in ("", "%", invite.id[:-1]):
        with pytest.raises(NotFoundError):
            await admin.revoke_invite(wrong)
    await admin.revoke_invite(invite.id)
    with pytest.raises(AuthenticationError, match="was revoked"):
        await rig.enrol("web2", invite.token)
    assert [each.id for each in await admin.list_invites()] == [other.id]
    assert [each["invite"] for each in await rig.audit(action="invite.revoked")] == [invite.id]
    assert await admin.get_agent("web1")


async def test_invites_end_with_their_maker(rig):
    user = await rig.user(rights=["enrol"])
    invite = await user.create_invite()
    await rig.client.remove_user(user.name)
    assert await rig.client.list_invites() == []
    with pytest.raises(AuthenticationError, match="was removed"):
        await rig.enrol("web", invite.token)


async def test_a_refused_enrolment_does_not_use_the_invite_up(rig):
    token = (await rig.client.create_invite()).token
    invite = Invite.decode(token)
    with pytest.raises(AuthenticationError, match="not the one that made this invite"):
        await rig.enrol("web", replace(invite, ca_fingerprint=invite.ca_fingerprint[::-1]).encode())
    with pytest.raises(AuthenticationError, match="does not know the invite"):
        await rig.enrol("web", replace(invite, secret="other").encode())
    with pytest.raises(ConflictError, match=r"already enrolled.*--replace test-agent"):
        await rig.enrol(rig.agent_name, token)
    with pytest.raises(InvalidRequestError, match="cannot be an agent's name"):
        await rig.enrol("a b", token)
    assert (await rig.enrol("web", token)).name == "web"


async def test_a_replacement_takes_the_name_and_labels_and_ends_the_old_agent(rig):
    name = rig.agent_name
    old = await rig.client.label_agent(name, {"role": "web"})
    with pytest.raises(InvalidRequestError, match="one use"):
        await rig.client.create_invite(replace=name, uses=2)
    with pytest.raises(NotFoundError):
        await rig.client.create_invite(replace="nobody")
    assert (await rig.enrol("ignored", replace=name, labels={"new": "1"})).name == name
    (new,) = await rig.client.list_agents()
    assert (new.id != old.id, new.online, new.labels) == (True, False, {"role": "web", "new": "1"})
    await async_wait_until(lambda: rig._agent.runtime.socket is None)


def test_revocation_ends_tasks_and_holds_after_a_restart(fleet):
    fleet.start_server(limits={"running_per_agent": 1})
    agent, client = fleet.add_agent("web", allow=["exec"]), fleet.client()
    tasks = [client.submit("web", "exec", {"command": "sleep 60"}) for _ in range(2)]
    wait_until(lambda: client.get_task(tasks[0].id).state == "running")
    client.revoke_agent("web")
    ended = [client.wait(task.id, timeout=30) for task in tasks]
    assert [task.state for task in ended] == ["interrupted", "expired"]
    assert all("revoked" in task.message for task in ended)
    agent.kill()
    fleet.server.kill()
    fleet.server.start()
    before = len(agent.log())
    agent.start(wait=False)
    wait_until(lambda: "revoked" in agent.log()[before:])
    assert client.list_agents() == []
