"""The REST routes for tasks. Here as in the others, docstrings go into the description."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

import msgspec
from litestar import get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody, QueryParameter
from litestar.response import Stream

from consortium.protocol import calls, records
from consortium.protocol.limits import MIB
from consortium.protocol.states import TaskState
from consortium.server.api.bridge import BYTES, Http, begun, perform


class NewTasks(msgspec.Struct, forbid_unknown_fields=True):
    target: calls.Target
    capability: calls.Text
    arguments: dict[str, Any] = {}
    timeout: calls.Seconds | None = None
    queue_for: calls.Seconds = 0
    wait: bool = False


@post("/tasks")
async def submit_tasks(
    request: Http,
    data: JSONBody[NewTasks],
    key: Annotated[str | None, HeaderParameter(name="Idempotency-Key")] = None,
) -> list[records.Task]:
    """Start a task on each agent that the target matches. With `wait`, answer when all end."""
    return await perform(request, calls.Submit, key=key, **msgspec.structs.asdict(data))


@get("/tasks")
async def list_tasks(
    request: Http,
    agent: FromQuery[str | None] = None,
    capability: FromQuery[str | None] = None,
    wanted: Annotated[TaskState | None, QueryParameter(name="state")] = None,
    job: FromQuery[str | None] = None,
    submitted_by: FromQuery[str | None] = None,
    before: FromQuery[str | None] = None,
    limit: FromQuery[int] = 100,
) -> list[records.TaskSummary]:
    """Newest first. For the next page, pass the last id as `before`."""
    filters = {"agent": agent, "capability": capability, "state": wanted, "before": before}
    return await perform(
        request, calls.ListTasks, job_id=job, submitted_by=submitted_by, limit=limit, **filters
    )


@get("/task-counts")
async def count_tasks(
    request: Http, period: FromQuery[int] = 3600, periods: FromQuery[int] = 24
) -> list[records.TaskCount]:
    """How many tasks were submitted in each of the last periods of `period` seconds, by state.

    It takes a role that reads every task.
    """
    return await perform(request, calls.CountTasks, period=period, periods=periods)


@get("/tasks/{task_id:str}")
async def get_task(
    request: Http, task_id: FromPath[str], wait: FromQuery[float] = 0
) -> records.Task:
    """One task. `wait` is the most seconds to wait for its end."""
    return await perform(request, calls.WaitTask, task_id=task_id, timeout=wait)


@post("/tasks/{task_id:str}/cancel", status_code=200)
async def cancel_task(request: Http, task_id: FromPath[str]) -> records.Task:
    """Ask a task to stop. Its state changes when the agent confirms."""
    return await perform(request, calls.CancelTask, task_id=task_id)


@post("/tasks/{task_id:str}/approve", status_code=200)
async def approve_task(
    request: Http, task_id: FromPath[str], revision: FromQuery[int] = 1
) -> records.Task:
    """`revision` is that of the `approval` that you have read."""
    return await perform(request, calls.ApproveTask, task_id=task_id, revision=revision)


@post("/tasks/{task_id:str}/deny", status_code=200)
async def deny_task(
    request: Http, task_id: FromPath[str], reason: FromQuery[str] = ""
) -> records.Task:
    """End a task that awaits approval as `denied`. Its submitter sees `reason`."""
    return await perform(request, calls.DenyTask, task_id=task_id, reason=reason)


@get("/tasks/{task_id:str}/events", media_type="application/x-ndjson")
async def follow_events(request: Http, task_id: FromPath[str], after: FromQuery[int] = 0) -> Stream:
    """A task's events as JSON lines, live until it ends. `after` skips that many."""
    cursor = records.Cursor(events=msgspec.convert(after, calls.Offset))
    updates = await begun(_updates(request, task_id, cursor, 0))
    return Stream(msgspec.json.Encoder().encode_lines(each.events) async for each in updates)


@get("/tasks/{task_id:str}/output", media_type=BYTES)
async def follow_output(
    request: Http,
    task_id: FromPath[str],
    stream: FromQuery[Literal["stdout", "stderr"]] = "stdout",
    offset: FromQuery[int] = 0,
) -> Stream:
    """The exact bytes of one output stream, live until the task ends."""
    cursor = records.Cursor(stdout=2**62, stderr=2**62)
    setattr(cursor, stream, msgspec.convert(offset, calls.Offset))
    updates = await begun(_updates(request, task_id, cursor, MIB))
    return Stream(output.data async for update in updates for output in update.output)


async def _updates(
    request: Http, task_id: str, cursor: records.Cursor, most: int
) -> AsyncIterator[records.Update]:
    while True:
        update = await perform(
            request, calls.WatchTask, task_id=task_id, cursor=cursor, max_output=most
        )
        yield update
        if update.task:
            return
        cursor = update.cursor
