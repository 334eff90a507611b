"""Schedules. One is added from the form for running a capability."""

from consortium.protocol import calls
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import Visit


@page("/schedules")
async def schedules(visit: Visit) -> Reply:
    found, last = await visit.listing(calls.ListSchedules, after=visit.text("after"))
    return visit.render("schedules", schedules=found, last=last)


@action("/schedules/{name:str}/pause", form_on=schedules)
async def pause(visit: Visit) -> Reply:
    paused = not visit.raw("resume")
    await visit.call(calls.PauseSchedule, name=visit.path_params["name"], paused=paused)
    return visit.redirect("/schedules")


@action("/schedules/{name:str}/remove", form_on=schedules)
async def remove(visit: Visit) -> Reply:
    await visit.call(calls.RemoveSchedule, name=visit.path_params["name"])
    return visit.redirect("/schedules")
