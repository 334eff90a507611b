"""Approvals, users and the audit log."""

from contextlib import suppress
from typing import Any
from urllib.parse import quote

import msgspec

from consortium.errors import NotFoundError
from consortium.protocol import calls
from consortium.protocol.access import NewToken
from consortium.protocol.jobs import JobState
from consortium.protocol.states import TaskState
from consortium.server.access.sign_in import MIN_PASSWORD
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import PAGE_SIZE, Visit

_WAITING_READ = 1000


@page("/approvals")
async def approvals(visit: Visit) -> Reply:
    tasks, last = await visit.listing(
        calls.ListTasks,
        _WAITING_READ,
        state=TaskState.AWAITING_APPROVAL,
        before=visit.text("before"),
    )
    # A job that is running on some hosts may wait on others.
    job_ids = {task.job_id for task in tasks}
    jobs = [
        job
        for state in (JobState.AWAITING_APPROVAL, JobState.RUNNING)
        for job in await visit.call(calls.ListJobs, state=state, limit=_WAITING_READ)
        if job.id in job_ids or job.counts.get(TaskState.AWAITING_APPROVAL)
    ]
    listed = {job.id for job in jobs}
    return visit.render(
        "approvals",
        tasks=[task for task in tasks if task.job_id not in listed],
        jobs=jobs,
        last=last,
        rules=await visit.call(calls.ListApprovalRules),
    )


@action("/approvals/rules", form_on=approvals)
async def save_rule(visit: Visit) -> Reply:
    rule = {
        "name": visit.text("name") or "",
        "capabilities": visit.words("capabilities"),
        "target": visit.text("target") or "*",
        "roles": visit.words("roles"),
    }
    await visit.call(calls.SaveApprovalRule, rule=rule)
    return visit.redirect("/approvals")


@action("/approvals/rules/{name:str}/remove")
async def remove_rule(visit: Visit) -> Reply:
    await visit.call(calls.RemoveApprovalRule, name=visit.path_params["name"])
    return visit.redirect("/approvals")


@page("/users")
async def users(visit: Visit) -> Reply:
    found, last = await visit.listing(calls.ListUsers, after=visit.text("after"))
    return visit.render("users", users=found, last=last, roles=await visit.call(calls.ListRoles))


@action("/users", form_on=users)
async def add_user(visit: Visit) -> Reply:
    name, role = visit.text("name") or "", visit.raw("role")
    issued = await visit.call(calls.AddUser, name=name, role=role)
    return await _user_page(visit, issued.user, issued)


@page("/users/{name:str}")
async def user(visit: Visit) -> Reply:
    return await _user_page(visit, visit.path_params["name"], None)


@action("/users/{name:str}/role", form_on=user)
async def set_role(visit: Visit) -> Reply:
    name = visit.path_params["name"]
    await visit.call(calls.SetUserRole, name=name, role=visit.raw("role"))
    return visit.redirect(f"/users/{name}", done="role")


@action("/users/{name:str}/password", form_on=user)
async def set_password(visit: Visit) -> Reply:
    name, password = visit.path_params["name"], visit.raw("password")
    await visit.call(
        calls.SetPassword, name=name, password=None if visit.raw("remove") else password
    )
    return visit.redirect(f"/users/{name}", done="password")


@action("/users/{name:str}/tokens", form_on=user)
async def create_token(visit: Visit) -> Reply:
    issued = await visit.call(calls.CreateToken, user=visit.path_params["name"])
    return await _user_page(visit, issued.user, issued)


@action("/users/{name:str}/tokens/{id:str}/revoke")
async def revoke_token(visit: Visit) -> Reply:
    name = visit.path_params["name"]
    await visit.call(calls.RevokeToken, token_id=visit.path_params["id"])
    return visit.redirect("/account" if name == visit.name else f"/users/{quote(name, safe='@')}")


@action("/users/{name:str}/remove", form_on=user)
async def remove_user(visit: Visit) -> Reply:
    await visit.call(calls.RemoveUser, name=visit.path_params["name"])
    return visit.redirect("/users")


async def _user_page(visit: Visit, name: str, issued: NewToken | None) -> Reply:
    near = await visit.call(calls.ListUsers, after=name[:-1], limit=calls.MAX_PAGE)
    if (found := next((each for each in near if each.name == name), None)) is None:
        raise NotFoundError(f"No user is named {name!r:.80}.")
    tokens, last = await visit.listing(calls.ListTokens, user=name, after=visit.text("after"))
    return visit.render(
        "user",
        user=found,
        roles=await visit.call(calls.ListRoles),
        tokens=tokens,
        last=last,
        issued=issued,
        shortest=MIN_PASSWORD,
    )


@page("/audit")
async def audit(visit: Visit) -> Reply:
    filters = {name: visit.text(name) for name in ("actor", "action", "agent", "task_id")}
    lines = await visit.call(
        calls.ReadAudit,
        newest_first=True,
        before=visit.number("before"),
        limit=PAGE_SIZE,
        **filters,
    )
    records = [_record(line) for line in lines]
    return visit.render("audit", records=records, filtered=any(filters.values()), size=PAGE_SIZE)


def _record(line: str) -> dict[str, Any]:
    with suppress(msgspec.DecodeError):
        return msgspec.json.decode(line, type=dict[str, Any])
    return {"action": "(damaged)", "line": line}
