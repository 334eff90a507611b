"""Grants, against the real server."""

import asyncio

import pytest
import pytest_asyncio

from consortium.errors import ConflictError, InvalidRequestError, PermissionDeniedError
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption
from tests.server.access.office import Office, grant
from tests.stage import ended

pytestmark = pytest.mark.asyncio(loop_scope="module")

HOST = "test-agent"


class Proxy(BaseAgentCapability):
    name = "proxy"
    options = (SingleValueOption(name="read"),)

    async def execute(self, _):
        if task_id := self.task.arguments.get("read"):
            return Success(data=(await self.services.tasks.get(task_id)).data)
        child = await self.services.tasks.run(self.agent.name, "exec", {"command": "echo child"})
        return Success(data=child.data)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def office():
    async with Office([Proxy], allow=["exec", "upload"]) as office:
        await office.client.label_agent(HOST, {"role": "web"})
        await office.enrol("db1", labels={"role": "db"})
        yield office


async def refused(awaitable, words=""):
    with pytest.raises(PermissionDeniedError, match=words or None):
        await awaitable


async def test_a_grant_is_capabilities_by_target_by_arguments(office):
    user = await office.user(grant("run", "exec", "role=web", argv=["echo", "*"]))
    allowed = {"argv": ["echo", "hi"]}
    assert ended(await user.run(HOST, "exec", allowed)).data["stdout"] == "hi\n"
    ended(await user.run(HOST, "builtin.exec", {**allowed, "stream": True}))
    await refused(user.run(HOST, "ping"), "no grant covers that capability")
    await refused(user.run("db1", "exec", allowed), "covers that agent")
    await refused(user.run_many("*", "exec", allowed), "db1")
    await refused(user.run(HOST, "exec", words=["argv=id"]), "'argv'")
    for name, value in {
        "argv": ["echo", "-e"],
        "command": "id",
        "env": {"PATH": "/tmp"},
        "user": "root",
        "cwd": "/",
        "stdin": "x",
        "interactive": True,
    }.items():
        await refused(user.run(HOST, "exec", {**allowed, name: value}), repr(name))
    assert len(await user.list_tasks()) == 2


async def test_leaving_an_option_out_is_no_way_round_its_pattern(office):
    user = await office.user(grant("run", "exec", command="*", user="nobody", cwd="*"))
    await refused(user.run(HOST, "exec", {"command": "id"}), "'user'")
    await user.run(HOST, "exec", {"command": "true", "user": "nobody"})
    user = await office.user(grant("run", "exec", command="*", stream=False))
    await refused(user.run(HOST, "exec", {"command": "id"}), "'stream'")


async def test_grants_do_not_mix(office):
    user = await office.user(grant("run", "ping", "role=web"), grant("run", "facts", "role=db"))
    await refused(user.run(HOST, "facts"))


async def test_output_and_artifacts_need_a_grant_by_whatever_way(office, tmp_path):
    task = await office.run("exec", {"command": r"printf 'private\377'"})
    (artifact,) = task.artifacts
    upload = {"artifact": artifact.id, "destination": str(tmp_path / "copy")}
    outsider = await office.user(grant("run", "upload proxy"), grant("read", "exec", "role=db"))
    await refused(outsider.get_task(task.id))
    await refused(anext(outsider.read_artifact(artifact.id)))
    assert await outsider.list_tasks() == await outsider.list_artifacts() == []
    assert "may not read" in ended(await outsider.run(HOST, "upload", upload), "failed").message
    relayed = await outsider.run(HOST, "proxy", {"read": task.id})
    assert "may not read" in ended(relayed, "errored").message
    assert not list(tmp_path.iterdir())

    reader = await office.user(grant("run", "upload proxy"), grant("read", "exec", "role=web"))
    ended(await reader.run(HOST, "upload", upload))
    assert (tmp_path / "copy").read_bytes() == b"private\xff"
    assert "private" in ended(await reader.run(HOST, "proxy", {"read": task.id})).data["stdout"]


async def test_a_child_task_has_its_submitters_rights(office):
    user = await office.user(grant("run", "proxy"))
    assert "may not run exec" in ended(await user.run(HOST, "proxy"), "errored").message
    (denial,) = await office.audit(actor=user.name, action="access.denied")
    assert "exec" in denial["reason"]
    user = await office.user(grant("run", "proxy exec"))
    assert ended(await user.run(HOST, "proxy")).data["stdout"] == "child\n"


async def test_a_change_of_role_reaches_a_wait_that_is_open(office):
    user = await office.user(role="viewer")
    task = await office.submit("exec", {"command": "exec sleep 60"})
    waiting = asyncio.create_task(user.wait(task.id))
    await user.get_task(task.id)
    await user.get_task(task.id)
    await office.client.save_role("nothing", [])
    await office.client.set_user_role(user.name, "nothing")
    await office.client.cancel(task.id)
    await refused(waiting)
    with pytest.raises(ConflictError, match=user.name):
        await office.client.remove_role("nothing")


async def test_labels_come_from_invites_and_the_right_to_label(office):
    await refused((await office.user(role="operator")).label_agent("db1", {"role": "web"}))
    labeller = await office.user(rights=["label"])
    assert (await labeller.label_agent("db1", {"a": "b"})).labels == {"role": "db", "a": "b"}
    await refused(labeller.create_invite())


async def test_stock_roles_and_the_folders_admin_stay(office):
    admin = office.client
    for change in (admin.save_role("viewer", []), admin.remove_user("admin")):
        with pytest.raises(InvalidRequestError, match="stays"):
            await change
