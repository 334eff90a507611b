"""Every REST route and every call of the socket, as each kind of caller.

The routes and calls are listed from the product, so a new one fails until it has a row here.
The web console's routes have the same walk in tests/server/console/test_routes.py.
"""

import re
from types import SimpleNamespace

import msgspec
import pytest
import pytest_asyncio

from consortium.errors import ConsortiumError
from consortium.protocol import calls
from consortium.server.api.bridge import PREFIX
from consortium.server.api.rest import make_app
from tests.server.access.office import Office, grant

pytestmark = pytest.mark.asyncio(loop_scope="module")

PRIVATE = "only-for-readers"
NOBODY = set()
ADMIN = {"admin"}
OPERATORS = ADMIN | {"operator"}
READERS = OPERATORS | {"viewer"}
UPLOADERS = OPERATORS | {"narrow"}
USERS = READERS | {"narrow"}
ANYONE = USERS | {"wrong token", "no token"}

WORK = {"target": "test-agent", "capability": "exec", "arguments": {"command": f"echo {PRIVATE}"}}
SCHEDULE = {"name": "new", "cron": "0 0 29 2 *", "job": {**WORK, "arguments": {"command": "true"}}}
RULE = {"name": "rule", "capabilities": ["tail"]}

# `{name}` is something of another user's, from `belongings`. A removal may aim at what is not
# there: to hear that it is missing is to have been let in.
ROUTES = {
    "GET /server": (USERS,),
    "GET /metrics": (USERS,),
    "GET /openapi.json": (USERS,),
    "GET /openapi.json/openapi.json": (USERS,),
    "GET /openapi.json/{absent}": (USERS,),
    "GET /healthz": (ANYONE,),
    "GET /readyz": (ANYONE,),
    "POST /tasks": (OPERATORS, WORK),
    "GET /tasks": (USERS,),
    "GET /task-counts": (READERS,),
    "GET /tasks/{task}": (READERS,),
    "GET /tasks/{task}/events": (READERS,),
    "GET /tasks/{task}/output": (READERS,),
    "POST /tasks/{task_to_cancel}/cancel": (OPERATORS,),
    "POST /tasks/{task_to_approve}/approve": (OPERATORS,),
    "POST /tasks/{task_to_deny}/deny": (OPERATORS,),
    "POST /jobs": (OPERATORS, WORK),
    "POST /jobs/dry-run": (USERS, {**WORK, "arguments": {"command": "true"}}),
    "GET /jobs": (USERS,),
    "GET /jobs/{job}": (READERS,),
    "GET /jobs/{job}/tasks": (READERS,),
    "GET /jobs/{job}/results": (READERS,),
    "POST /jobs/{job}/retry": (OPERATORS, {"failed": False}),
    "POST /jobs/{job_to_cancel}/cancel": (OPERATORS,),
    "POST /jobs/{job_to_approve}/approve": (OPERATORS,),
    "POST /jobs/{job_to_deny}/deny": (OPERATORS,),
    "POST /schedules": (OPERATORS, SCHEDULE),
    "GET /schedules": (USERS,),
    "POST /schedules/{schedule}/pause": (ADMIN,),
    "POST /schedules/{schedule}/resume": (ADMIN,),
    "DELETE /schedules/{schedule}": (ADMIN,),
    "GET /agents": (USERS,),
    "GET /agent-counts": (USERS,),
    "GET /agents/{agent}": (USERS,),
    "PATCH /agents/{agent}/labels": (ADMIN, {"a": "b"}),
    "DELETE /agents/{absent}": (ADMIN,),
    "POST /invites": (ADMIN, {}),
    "GET /invites": (ADMIN,),
    "DELETE /invites/{absent}": (ADMIN,),
    "GET /nodes": (USERS,),
    "POST /nodes/{absent}/drain": (ADMIN,),
    "GET /ca": (USERS,),
    "POST /ca/rotate": (ADMIN,),
    "POST /ca/retire": (ADMIN,),
    "GET /capabilities": (USERS,),
    "GET /capabilities/{absent}": (USERS,),
    "POST /capabilities/reload": (ADMIN,),
    "GET /artifacts": (USERS,),
    "POST /artifacts?name=x": (UPLOADERS,),
    "GET /artifacts/{artifact}": (READERS,),
    "GET /artifacts/{artifact}/content": (READERS,),
    "DELETE /artifacts/{artifact}": (ADMIN,),
    "GET /users": (ADMIN,),
    "POST /users": (ADMIN, {"name": "new", "role": "viewer"}),
    "PATCH /users/{absent}": (ADMIN, {"role": "admin"}),
    "DELETE /users/{absent}": (ADMIN,),
    "PUT /users/{absent}/password": (ADMIN, {"password": None}),
    "POST /sign-in-links": (USERS,),
    "GET /tokens?user=admin": (ADMIN,),
    "POST /tokens": (ADMIN, {"user": "admin"}),
    "DELETE /tokens/{token}": (ADMIN,),
    "GET /roles": (USERS,),
    "PUT /roles/{absent}": (ADMIN, {}),
    "DELETE /roles/{absent}": (ADMIN,),
    "GET /approval-rules": (USERS,),
    "POST /approval-rules": (ADMIN, RULE),
    "DELETE /approval-rules/{absent}": (ADMIN,),
    "GET /audit": (ADMIN,),
}

CALLS = {
    "GetServerInfo": (USERS, {}),
    "GetMetrics": (USERS, {}),
    "ListNodes": (USERS, {}),
    "DrainNode": (ADMIN, {"name": "absent"}),
    "Submit": (OPERATORS, WORK),
    "ListTasks": (USERS, {}),
    "CountTasks": (READERS, {}),
    "GetTask": (READERS, {"task_id": "{task}"}),
    "WaitTask": (READERS, {"task_id": "{task}"}),
    "WatchTask": (READERS, {"task_id": "{task}", "cursor": {}}),
    "SendInput": (NOBODY, {"task_id": "{task_to_cancel}", "after": 0, "messages": []}),
    "CancelTask": (OPERATORS, {"task_id": "{task_to_cancel}"}),
    "ApproveTask": (OPERATORS, {"task_id": "{task_to_approve}"}),
    "DenyTask": (OPERATORS, {"task_id": "{task_to_deny}"}),
    "SubmitJob": (OPERATORS, WORK),
    "ForecastJob": (USERS, {"job": {**WORK, "arguments": {"command": "true"}}}),
    "ListJobs": (USERS, {}),
    "WaitJob": (READERS, {"job_id": "{job}"}),
    "WatchJob": (READERS, {"job_id": "{job}"}),
    "ReadJobTasks": (READERS, {"job_id": "{job}"}),
    "RetryJob": (OPERATORS, {"job_id": "{job}", "failed": False}),
    "CancelJob": (OPERATORS, {"job_id": "{job_to_cancel}"}),
    "ApproveJob": (OPERATORS, {"job_id": "{job_to_approve}"}),
    "DenyJob": (OPERATORS, {"job_id": "{job_to_deny}"}),
    "AddSchedule": (OPERATORS, SCHEDULE),
    "ListSchedules": (USERS, {}),
    "PauseSchedule": (ADMIN, {"name": "{schedule}"}),
    "RemoveSchedule": (ADMIN, {"name": "{schedule}"}),
    "ListAgents": (USERS, {}),
    "CountAgents": (USERS, {}),
    "GetAgent": (USERS, {"name": "{agent}"}),
    "WaitAgents": (USERS, {"target": "{agent}", "timeout": 1}),
    "LabelAgent": (ADMIN, {"name": "{agent}", "set": {"a": "b"}}),
    "RevokeAgent": (ADMIN, {"name": "{absent}"}),
    "CreateInvite": (ADMIN, {}),
    "ListInvites": (ADMIN, {}),
    "RevokeInvite": (ADMIN, {"invite_id": "{absent}"}),
    "GetCa": (USERS, {}),
    "RotateCa": (ADMIN, {}),
    "RetireCa": (ADMIN, {}),
    "ListCapabilities": (USERS, {}),
    "GetCapability": (USERS, {"name": "ping"}),
    "ReloadCapabilities": (ADMIN, {}),
    "ListArtifacts": (USERS, {}),
    "GetArtifact": (READERS, {"artifact_id": "{artifact}"}),
    "ReadArtifact": (READERS, {"artifact_id": "{artifact}", "offset": 0, "size": 99}),
    "CreateArtifact": (UPLOADERS, {"name": "x", "key": "x"}),
    "AppendArtifact": (NOBODY, {"artifact_id": "{upload}", "offset": 0, "data": ""}),
    "FinishArtifact": (NOBODY, {"artifact_id": "{upload}"}),
    "DeleteArtifact": (ADMIN, {"artifact_id": "{artifact}"}),
    "ListUsers": (ADMIN, {}),
    "AddUser": (ADMIN, {"name": "new", "role": "viewer"}),
    "SetUserRole": (ADMIN, {"name": "{absent}", "role": "admin"}),
    "RemoveUser": (ADMIN, {"name": "{absent}"}),
    "SetPassword": (ADMIN, {"name": "{absent}", "password": None}),
    "CreateSignInLink": (USERS, {}),
    "ListTokens": (ADMIN, {"user": "admin"}),
    "CreateToken": (ADMIN, {"user": "admin"}),
    "RevokeToken": (ADMIN, {"token_id": "{token}"}),
    "ListRoles": (USERS, {}),
    "SaveRole": (ADMIN, {"name": "{absent}", "definition": {}}),
    "RemoveRole": (ADMIN, {"name": "{absent}"}),
    "ListApprovalRules": (USERS, {}),
    "SaveApprovalRule": (ADMIN, {"rule": RULE}),
    "RemoveApprovalRule": (ADMIN, {"name": "{absent}"}),
    "ReadAudit": (ADMIN, {}),
}
OUTSIDE_THE_PREFIX = ("/healthz", "/readyz")


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def scene():
    async with Office(allow=["exec"]) as office:
        await office.enrol("never-started")  # So that the old CA cannot be retired.
        await office.require_approval("ls")
        users = {role: await office.user(role=role) for role in READERS}
        users["narrow"] = await office.user(grant("run read approve", "ping"))
        tokens = {role: user.profile.token for role, user in users.items()}
        tokens |= {"wrong token": "consortium_wrong", "no token": ""}
        yield SimpleNamespace(
            office=office, tokens=tokens, owner=await office.user(role="operator")
        )


async def belongings(scene):
    owner, office = scene.owner, scene.office
    call = owner._connection.call
    job = await call(calls.SubmitJob(**WORK))
    await call(calls.WaitJob(job.id))
    found = {
        "job": job.id,
        "schedule": (await owner.add_schedule(f"of-{job.id[:18]}", "0 0 29 2 *", **WORK)).name,
        "task": (await owner.run("test-agent", "exec", WORK["arguments"])).id,
        "artifact": (await owner.put_artifact(PRIVATE, PRIVATE.encode())).id,
        "upload": (await owner.create_artifact(PRIVATE)).id,
        "token": (await office.client.create_token(owner.name)).id,
    }
    held = "test-agent", "ls", {"path": f"/{PRIVATE}"}
    for verb in ("cancel", "approve", "deny"):
        found[f"task_to_{verb}"] = (await owner.submit(*held)).id
        found[f"job_to_{verb}"] = (await call(calls.SubmitJob(*held))).id
    return found | {"agent": "test-agent", "absent": "absent"}


def verdict(status):
    assert status < 500
    return {401: "unknown", 403: "forbidden"}.get(status, "let in")


def expected(who, allowed):
    return "let in" if who in allowed else "forbidden" if who in USERS else "unknown"


def assert_nothing_leaked(who, heard, theirs):
    words = [PRIVATE, theirs["task"], theirs["job"], theirs["artifact"]]
    assert [word in heard for word in words] == [who in READERS] * len(words)


async def test_no_route_or_call_is_left_out():
    def shape(route):
        return re.sub(r"\{.*?\}", "{}", route.partition("?")[0])

    served = {
        shape(f"{method} {route.path.removeprefix(PREFIX)}")
        for route in make_app(None, None).routes
        for method in route.methods - {"OPTIONS"}
    }
    assert served == set(map(shape, ROUTES))
    assert {kind.__name__ for kind in calls.Call.__subclasses__()} == set(CALLS)


@pytest.mark.parametrize("who", sorted(ANYONE))
async def test_rest(scene, who):
    theirs, found, heard = await belongings(scene), {}, ""
    async with scene.office.http_as(scene.tokens[who]) as http:
        for route, (_, *body) in ROUTES.items():
            method, path = route.format(**theirs).split()
            url = http.base_url.join(path) if path in OUTSIDE_THE_PREFIX else path
            response = await http.request(method, url, json=body[0] if body else None)
            assert response.status_code != 400, (route, response.text)
            found[route] = verdict(response.status_code)
            heard += response.text
    assert found == {route: expected(who, row[0]) for route, row in ROUTES.items()}
    assert_nothing_leaked(who, heard, theirs)


@pytest.mark.parametrize("who", sorted(ANYONE))
async def test_the_socket(scene, who):
    if who not in USERS:
        await scene.office.restart_server()  # Forgets the failed sign-ins so far.
    theirs, found, heard = await belongings(scene), {}, ""
    client = await scene.office.signed_in(scene.tokens[who])
    for name, (_, fields) in CALLS.items():
        filled = {k: v.format(**theirs) if isinstance(v, str) else v for k, v in fields.items()}
        call = msgspec.convert(filled, getattr(calls, name))
        try:
            heard += repr(await client._connection.call(call))
            found[name] = "let in"
        except ConsortiumError as error:
            assert error.status != 400, (name, error)
            heard += str(error)
            found[name] = verdict(error.status)
    assert found == {name: expected(who, row[0]) for name, row in CALLS.items()}
    assert_nothing_leaked(who, heard, theirs)
