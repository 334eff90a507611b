"""The REST routes for schedules."""

import msgspec
from litestar import delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody

from consortium.protocol import access, calls
from consortium.protocol.schedules import Schedule
from consortium.server.api.bridge import Http, perform
from consortium.server.api.job_routes import Key, NewJob


class NewSchedule(msgspec.Struct, forbid_unknown_fields=True):
    name: access.Name
    cron: calls.Text
    job: NewJob
    time_zone: calls.Text = "UTC"
    overlap: bool = False
    catch_up: float = calls.CATCH_UP_SECONDS


@post("/schedules")
async def add_schedule(request: Http, data: JSONBody[NewSchedule], key: Key = None) -> Schedule:
    """Each firing starts `job` with the rights that the caller has then."""
    job = msgspec.convert({**msgspec.structs.asdict(data.job), "key": key}, calls.SubmitJob)
    return await perform(request, calls.AddSchedule, **msgspec.structs.asdict(data) | {"job": job})


@get("/schedules")
async def list_schedules(
    request: Http,
    owner: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: FromQuery[int] = calls.DEFAULT_PAGE,
) -> list[Schedule]:
    """By name. For the next page, pass the last name as `after`."""
    return await perform(request, calls.ListSchedules, owner=owner, after=after, limit=limit)


@post("/schedules/{name:str}/pause", status_code=200)
async def pause_schedule(request: Http, name: FromPath[str]) -> Schedule:
    """Start no jobs until it is resumed."""
    return await perform(request, calls.PauseSchedule, name=name)


@post("/schedules/{name:str}/resume", status_code=200)
async def resume_schedule(request: Http, name: FromPath[str]) -> Schedule:
    """The times that passed while it was paused are not made up for."""
    return await perform(request, calls.PauseSchedule, name=name, paused=False)


@delete("/schedules/{name:str}")
async def remove_schedule(request: Http, name: FromPath[str]) -> None:
    """A job that it has started goes on."""
    await perform(request, calls.RemoveSchedule, name=name)
