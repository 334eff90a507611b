"""The REST routes. Each only translates HTTP to calls; the docstrings go into the description."""

import re
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, TypeVar
from urllib.parse import quote

import msgspec
from litestar import Request, Response, Router, delete, get, patch, post
from litestar.params import Parameter
from litestar.response import Stream

from consortium.protocol import calls, records
from consortium.protocol.limits import MIB
from consortium.protocol.states import TaskState

PREFIX = "/api/v1"
BYTES = "application/octet-stream"
_RANGE = re.compile(r"bytes=(\d{0,18})-(\d{0,18})")

T = TypeVar("T")
Http = Request[Any, Any, Any]


class NewTasks(msgspec.Struct, forbid_unknown_fields=True):
    target: calls.Target
    capability: calls.Text
    arguments: dict[str, Any] = {}
    timeout: calls.Seconds | None = None
    queue_for: calls.Seconds = 0
    wait: bool = False


class NewInvite(msgspec.Struct, forbid_unknown_fields=True):
    labels: dict[str, str] = {}
    uses: int = 1
    ttl: calls.Seconds = 3600
    replace: calls.Text | None = None


async def perform(request: Http, kind: type[calls.Call[T]], **fields: Any) -> T:
    # Converted rather than constructed, so that the call's own bounds are checked.
    call = msgspec.convert(fields, kind)
    result: T = await request.app.state.operations.perform(request.state.caller, call)
    return result


@get("/server")
async def get_server(request: Http) -> records.ServerInfo:
    """The server's version, who the caller is, and the capability files that did not load."""
    return await perform(request, calls.GetServerInfo)


@post("/tasks")
async def submit_tasks(
    request: Http,
    data: NewTasks,
    key: Annotated[str | None, Parameter(header="Idempotency-Key")] = None,
) -> list[records.Task]:
    """Start a task on each agent that the target matches. With `wait`, answer when all end."""
    return await perform(request, calls.Submit, key=key, **msgspec.structs.asdict(data))


@get("/tasks")
async def list_tasks(
    request: Http,
    agent: str | None = None,
    capability: str | None = None,
    wanted: Annotated[TaskState | None, Parameter(query="state")] = None,
    before: str | None = None,
    limit: int = 100,
) -> list[records.TaskSummary]:
    """Newest first. For the next page, pass the last id as `before`."""
    filters = {"agent": agent, "capability": capability, "state": wanted, "before": before}
    return await perform(request, calls.ListTasks, limit=limit, **filters)


@get("/tasks/{task_id:str}")
async def get_task(request: Http, task_id: str, wait: float = 0) -> records.Task:
    """One task. `wait` is the most seconds to wait for its end."""
    return await perform(request, calls.WaitTask, task_id=task_id, timeout=wait)


@post("/tasks/{task_id:str}/cancel", status_code=200)
async def cancel_task(request: Http, task_id: str) -> records.Task:
    """Ask a task to stop. Its state changes when the agent confirms."""
    return await perform(request, calls.CancelTask, task_id=task_id)


@get("/tasks/{task_id:str}/events", media_type="application/x-ndjson")
async def follow_events(request: Http, task_id: str, after: int = 0) -> Stream:
    """A task's events as JSON lines, live until it ends. `after` skips that many."""
    await perform(request, calls.GetTask, task_id=task_id)
    updates = _updates(request, task_id, records.Cursor(events=max(after, 0)), 0)
    return Stream(msgspec.json.Encoder().encode_lines(each.events) async for each in updates)


@get("/tasks/{task_id:str}/output", media_type=BYTES)
async def follow_output(
    request: Http, task_id: str, stream: Literal["stdout", "stderr"] = "stdout", offset: int = 0
) -> Stream:
    """The exact bytes of one output stream, live until the task ends."""
    await perform(request, calls.GetTask, task_id=task_id)
    cursor = records.Cursor(stdout=2**62, stderr=2**62)
    setattr(cursor, stream, max(offset, 0))
    updates = _updates(request, task_id, cursor, MIB)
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


@get("/agents")
async def list_agents(request: Http, target: str | None = None) -> list[records.Agent]:
    """All agents by name, or those that a target matches."""
    return await perform(request, calls.ListAgents, target=target)


@get("/agents/{name:str}")
async def get_agent(request: Http, name: str) -> records.Agent:
    return await perform(request, calls.GetAgent, name=name)


@patch("/agents/{name:str}/labels")
async def label_agent(request: Http, name: str, data: dict[str, str | None]) -> records.Agent:
    """Set labels. A null value removes one."""
    kept = {key: value for key, value in data.items() if value is not None}
    removed = [key for key in data if key not in kept]
    return await perform(request, calls.LabelAgent, name=name, set=kept, remove=removed)


@delete("/agents/{name:str}")
async def revoke_agent(request: Http, name: str) -> None:
    """Drop the agent's link and refuse its certificate from now on."""
    await perform(request, calls.RevokeAgent, name=name)


@post("/invites")
async def create_invite(request: Http, data: NewInvite) -> records.Invite:
    return await perform(request, calls.CreateInvite, **msgspec.structs.asdict(data))


@get("/ca")
async def get_ca(request: Http) -> records.Authorities:
    """The CA and, during a rotation, the old one with the agents that still depend on it."""
    return await perform(request, calls.GetCa)


@post("/ca/rotate", status_code=200)
async def rotate_ca(request: Http) -> records.Authorities:
    """Make a new CA. Each agent moves to it as soon as it is online."""
    return await perform(request, calls.RotateCa)


@post("/ca/retire", status_code=200)
async def retire_ca(request: Http, force: bool = False) -> records.Authorities:
    """End trust in the old CA. Without `force`, it is refused while agents depend on that."""
    return await perform(request, calls.RetireCa, force=force)


@get("/capabilities")
async def list_capabilities(request: Http) -> list[records.Capability]:
    return await perform(request, calls.ListCapabilities)


@get("/capabilities/{name:str}")
async def get_capability(request: Http, name: str) -> records.Capability:
    return await perform(request, calls.GetCapability, name=name)


@get("/artifacts")
async def list_artifacts(
    request: Http, task_id: str | None = None, limit: int = 100
) -> list[records.Artifact]:
    return await perform(request, calls.ListArtifacts, task_id=task_id, limit=limit)


@post("/artifacts", request_max_body_size=None)
async def upload_artifact(request: Http, name: str) -> records.Artifact:
    """Store the request's body."""
    artifact = await perform(request, calls.CreateArtifact, name=name, key=str(uuid.uuid4()))
    offset = 0
    async for data in request.stream():
        await perform(
            request, calls.AppendArtifact, artifact_id=artifact.id, offset=offset, data=data
        )
        offset += len(data)
    return await perform(request, calls.FinishArtifact, artifact_id=artifact.id)


@get("/artifacts/{artifact_id:str}")
async def get_artifact(request: Http, artifact_id: str) -> records.Artifact:
    return await perform(request, calls.GetArtifact, artifact_id=artifact_id)


@get("/artifacts/{artifact_id:str}/content", media_type=BYTES)
async def read_artifact(
    request: Http,
    artifact_id: str,
    wanted: Annotated[str | None, Parameter(header="Range")] = None,
) -> Response[Any]:
    """The bytes that it has now, as an attachment. One `Range` is honoured."""
    artifact = await perform(request, calls.GetArtifact, artifact_id=artifact_id)
    size, status = artifact.size, 200
    start, stop = 0, size
    headers = {
        "Accept-Ranges": "bytes",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(artifact.name, safe='')}",
    }
    if (asked := _RANGE.fullmatch(wanted or "")) and any(asked.groups()):
        first, last = asked.groups()
        start = int(first) if first else max(size - int(last), 0)
        stop = min(int(last) + 1, size) if first and last else size
        if start >= stop:
            return Response(b"", status_code=416, headers={"Content-Range": f"bytes */{size}"})
        status, headers["Content-Range"] = 206, f"bytes {start}-{stop - 1}/{size}"
    headers["Content-Length"] = str(stop - start)
    chunks = (
        await perform(
            request,
            calls.ReadArtifact,
            artifact_id=artifact_id,
            offset=at,
            size=min(MIB, stop - at),
        )
        for at in range(start, stop, MIB)
    )
    return Stream(chunks, status_code=status, headers=headers, media_type=BYTES)


@delete("/artifacts/{artifact_id:str}")
async def delete_artifact(request: Http, artifact_id: str) -> None:
    await perform(request, calls.DeleteArtifact, artifact_id=artifact_id)


ROUTER = Router(
    PREFIX,
    route_handlers=[
        *(get_server, submit_tasks, list_tasks, get_task, cancel_task),
        *(follow_events, follow_output),
        *(list_agents, get_agent, label_agent, revoke_agent, create_invite),
        *(get_ca, rotate_ca, retire_ca),
        *(list_capabilities, get_capability),
        *(list_artifacts, upload_artifact, get_artifact, read_artifact, delete_artifact),
    ],
)
