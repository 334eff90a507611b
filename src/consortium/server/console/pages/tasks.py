"""Tasks: the list with its chart, one task, its artifacts, and terminals."""

from contextlib import suppress

import msgspec
from litestar import Response

from consortium.errors import NotFoundError
from consortium.protocol import calls
from consortium.protocol.records import Artifact, Cursor, Task
from consortium.protocol.states import TaskState
from consortium.server.api.artifact_routes import read_artifact
from consortium.server.console.chart import SPANS, Chart
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import Visit

_FILTERS = ("agent", "capability", "state", "submitted_by", "job_id")


@page("/tasks")
async def tasks(visit: Visit) -> Reply:
    filters = {name: visit.text(name) for name in _FILTERS}
    found, last = await visit.listing(calls.ListTasks, before=visit.text("before"), **filters)
    filtered, chart = any(filters.values()), None
    if visit.reads_everything and not (filtered or visit.text("before")):
        span = visit.raw("span") if visit.raw("span") in SPANS else "24h"
        period, periods = SPANS[span]
        chart = Chart(span, await visit.call(calls.CountTasks, period=period, periods=periods))
    return visit.render(
        "tasks",
        tasks=found,
        last=last,
        filtered=filtered,
        chart=chart,
        spans=SPANS,
        states=TaskState,
    )


@page("/tasks/{id:str}")
async def task(visit: Visit) -> Reply:
    found = await _task(visit)
    has_output = found.state.is_final and found.data.keys() & {"stdout", "stderr"}
    streamed = await _streamed(visit, found) if has_output else []
    data = {
        name: value
        for name, value in found.data.items()
        if name not in ("stdout", "stderr") or (value and name not in streamed)
    }
    return visit.render(
        "task",
        task=found,
        data=data,
        recording=_recording(found),
        terminal=bool(streamed) or not found.state.is_final,
    )


@page("/tasks/{id:str}/json")
async def task_json(visit: Visit) -> Reply:
    found = await _task(visit)
    headers = {"Content-Disposition": f'attachment; filename="{found.id}.json"'}
    return Response(msgspec.json.encode(found), media_type="application/json", headers=headers)


@action("/tasks/{id:str}/cancel")
async def cancel(visit: Visit) -> Reply:
    return _back_to(visit, await visit.call(calls.CancelTask, task_id=visit.path_params["id"]))


@action("/tasks/{id:str}/approve")
async def approve(visit: Visit) -> Reply:
    task_id, revision = visit.path_params["id"], visit.number("revision")
    return _decided(visit, await visit.call(calls.ApproveTask, task_id=task_id, revision=revision))


@action("/tasks/{id:str}/deny")
async def deny(visit: Visit) -> Reply:
    task_id, reason = visit.path_params["id"], visit.raw("reason")
    return _decided(visit, await visit.call(calls.DenyTask, task_id=task_id, reason=reason))


@page("/artifacts/{id:str}")
async def artifact(visit: Visit) -> Reply:
    reply: Reply = await read_artifact.fn(
        visit, visit.path_params["id"], visit.headers.get("range")
    )
    return reply


@page("/agents/{name:str}/terminal")
async def new_terminal(visit: Visit) -> Reply:
    agent = await visit.call(calls.GetAgent, name=visit.path_params["name"])
    return visit.render("new_terminal", agent=agent, terminal=True)


@action("/agents/{name:str}/terminal", form_on=new_terminal)
async def open_terminal(visit: Visit) -> Reply:
    (started,) = await visit.call(
        calls.Submit,
        target=visit.path_params["name"],
        capability="builtin.shell",
        words=[f"{name}={text}" for name in ("cols", "rows", "user") if (text := visit.text(name))],
        single=True,
    )
    return visit.redirect(f"/tasks/{started.id}/terminal#new")


@page("/tasks/{id:str}/terminal")
async def terminal(visit: Visit) -> Reply:
    found = await _task(visit)
    if found.capability != "shell" or found.submitted_by != visit.name:
        return _back_to(visit, found)
    return visit.render("terminal", task=found, recording=_recording(found), terminal=True)


@page("/tasks/{id:str}/replay")
async def replay(visit: Visit) -> Reply:
    found = await _task(visit)
    if (recording := _recording(found)) is None:
        raise NotFoundError("That task has no recording of a terminal.")
    return visit.render("replay", task=found, recording=recording, terminal=True)


async def _task(visit: Visit) -> Task:
    return await visit.call(calls.GetTask, task_id=visit.path_params["id"])


async def _streamed(visit: Visit, ended: Task) -> list[str]:
    """The names of the streams that can be shown in full, and so are left out of the data."""
    with suppress(NotFoundError):
        update = await visit.call(calls.WatchTask, task_id=ended.id, cursor=Cursor(), max_output=1)
        return [output.stream for output in update.output]
    return []


def _recording(found: Task) -> Artifact | None:
    return next((each for each in found.artifacts if each.name.endswith(".cast")), None)


def _back_to(visit: Visit, found: Task) -> Reply:
    return visit.redirect(f"/tasks/{found.id}")


def _decided(visit: Visit, found: Task) -> Reply:
    """An approver may not be allowed to see what came of it."""
    return _back_to(visit, found) if visit.reads_everything else visit.redirect("/approvals")
