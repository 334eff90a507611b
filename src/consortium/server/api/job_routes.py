"""The REST routes for jobs."""

from typing import Annotated, Any

import msgspec
from litestar import get, post
from litestar.params import FromPath, FromQuery, HeaderParameter, JSONBody, QueryParameter

from consortium.protocol import calls, records
from consortium.protocol.jobs import Forecast, Job, JobState, JobSummary, JobUpdate, Rollout
from consortium.server.api.bridge import Http, perform

Key = Annotated[str | None, HeaderParameter(name="Idempotency-Key")]


class NewJob(msgspec.Struct, forbid_unknown_fields=True):
    target: calls.Target
    capability: calls.Text
    arguments: dict[str, Any] = {}
    timeout: calls.Seconds | None = None
    queue_for: calls.Seconds = 0
    rollout: Rollout = Rollout()


class Retry(msgspec.Struct, forbid_unknown_fields=True):
    failed: bool = True
    arguments: dict[str, Any] = {}
    """The job's secrets, again."""


@post("/jobs")
async def submit_job(request: Http, data: JSONBody[NewJob], key: Key = None) -> Job:
    """Start a capability on the agents that the target matches now."""
    return await perform(request, calls.SubmitJob, key=key, **msgspec.structs.asdict(data))


@post("/jobs/dry-run", status_code=200)
async def forecast_job(request: Http, data: JSONBody[NewJob]) -> list[Forecast]:
    """What the job would do on each agent. Nothing is stored."""
    job = calls.SubmitJob(**msgspec.structs.asdict(data))
    return await perform(request, calls.ForecastJob, job=job)


@get("/jobs")
async def list_jobs(
    request: Http,
    capability: FromQuery[str | None] = None,
    submitted_by: FromQuery[str | None] = None,
    wanted: Annotated[JobState | None, QueryParameter(name="state")] = None,
    before: FromQuery[str | None] = None,
    limit: FromQuery[int] = 100,
) -> list[JobSummary]:
    """Newest first. For the next page, pass the last id as `before`."""
    filters = {"capability": capability, "submitted_by": submitted_by, "state": wanted}
    return await perform(request, calls.ListJobs, before=before, limit=limit, **filters)


@get("/jobs/{job_id:str}")
async def get_job(request: Http, job_id: FromPath[str], wait: FromQuery[float] = 0) -> Job:
    """One job. `wait` is the most seconds to wait for its end."""
    return await perform(request, calls.WaitJob, job_id=job_id, timeout=wait)


@get("/jobs/{job_id:str}/tasks")
async def read_job_tasks(
    request: Http, job_id: FromPath[str], after: FromQuery[str] = ""
) -> list[records.Task]:
    """A page of its tasks, in rollout order. Pass the last id as `after`, until none come."""
    return await perform(request, calls.ReadJobTasks, job_id=job_id, after=after)


@get("/jobs/{job_id:str}/results")
async def watch_job(
    request: Http, job_id: FromPath[str], cursor: FromQuery[int] = 0, wait: FromQuery[float] = 0
) -> JobUpdate:
    """The tasks that ended past `cursor`. `wait` is the most seconds to wait for one."""
    return await perform(request, calls.WatchJob, job_id=job_id, cursor=cursor, timeout=wait)


@post("/jobs/{job_id:str}/cancel", status_code=200)
async def cancel_job(request: Http, job_id: FromPath[str]) -> Job:
    """Start no more hosts, and ask the tasks that run to stop."""
    return await perform(request, calls.CancelJob, job_id=job_id)


@post("/jobs/{job_id:str}/retry")
async def retry_job(
    request: Http, job_id: FromPath[str], data: JSONBody[Retry], key: Key = None
) -> Job:
    """A new job like an ended one: for the hosts that did not succeed, or for all."""
    fields = msgspec.structs.asdict(data)
    return await perform(request, calls.RetryJob, job_id=job_id, key=key, **fields)


@post("/jobs/{job_id:str}/approve", status_code=200)
async def approve_job(
    request: Http, job_id: FromPath[str], approval_id: FromQuery[str | None] = None
) -> Job:
    """`approval_id` names the one of `approvals` that you have read. Default: as submitted."""
    return await perform(request, calls.ApproveJob, job_id=job_id, approval_id=approval_id)


@post("/jobs/{job_id:str}/deny", status_code=200)
async def deny_job(request: Http, job_id: FromPath[str], reason: FromQuery[str] = "") -> Job:
    """End its waiting tasks as `denied`, and start no more hosts."""
    return await perform(request, calls.DenyJob, job_id=job_id, reason=reason)
