"""Jobs: the list, and one job with its grid of hosts and its folded results."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from consortium.errors import NotFoundError, PermissionDeniedError
from consortium.protocol import calls
from consortium.protocol.folding import Folding, Group, common_message
from consortium.protocol.jobs import Job, JobState
from consortium.protocol.records import Task
from consortium.protocol.states import TaskState
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import Visit
from consortium.support.bounded import drop_oldest

GRID_SIZE = 1000
GROUPS_SHOWN = 10
"""Of those that did not succeed, and again of those that did."""
_FOLD_SECONDS = 0.15
"""Spent on one view. The page of a larger job shows what it has, and asks again."""
_JOBS_KEPT = 8


@dataclass
class _Folded:
    folding: Folding[str] = field(default_factory=lambda: Folding(lambda task: task.id))
    cursor: int = 0
    complete: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)


_folded: dict[str, _Folded] = {}


@page("/jobs")
async def jobs(visit: Visit) -> Reply:
    filters = {name: visit.text(name) for name in ("capability", "state", "submitted_by")}
    found, last = await visit.listing(calls.ListJobs, before=visit.text("before"), **filters)
    filtered = any(filters.values())
    return visit.render("jobs", jobs=found, last=last, filtered=filtered, states=JobState)


@page("/jobs/{id:str}")
async def job(visit: Visit) -> Reply:
    found = await visit.call(calls.WaitJob, job_id=visit.path_params["id"], timeout=0)
    hosts, last = await visit.listing(
        calls.ListTasks,
        GRID_SIZE,
        job_id=found.id,
        state=visit.text("state"),
        before=visit.text("before"),
    )
    folded, results, others = None, [], 0
    if any(state.is_final for state in found.counts):
        # An approver sees the job, but not what comes of it.
        with suppress(PermissionDeniedError):
            folded = await _fold(visit, found)
    for succeeded in (False, True):
        groups = folded.folding.groups(succeeded=succeeded) if folded else []
        results += await _with_samples(visit, groups[:GROUPS_SHOWN])
        others += sum(len(group.agents) for group in groups[GROUPS_SHOWN:])
    return visit.render(
        "job",
        job=found,
        hosts=hosts[::-1],
        last=last,
        results=results,
        others=others,
        folded=folded,
        states=TaskState,
        common_message=common_message,
    )


@action("/jobs/{id:str}/cancel")
async def cancel(visit: Visit) -> Reply:
    return _to(visit, await visit.call(calls.CancelJob, job_id=visit.path_params["id"]))


@action("/jobs/{id:str}/retry")
async def retry(visit: Visit) -> Reply:
    return _to(visit, await visit.call(calls.RetryJob, job_id=visit.path_params["id"]))


@action("/jobs/{id:str}/approve")
async def approve(visit: Visit) -> Reply:
    job_id, approval_id = visit.path_params["id"], visit.raw("approval")
    return _to(visit, await visit.call(calls.ApproveJob, job_id=job_id, approval_id=approval_id))


@action("/jobs/{id:str}/deny")
async def deny(visit: Visit) -> Reply:
    await visit.call(calls.DenyJob, job_id=visit.path_params["id"], reason=visit.raw("reason"))
    return visit.redirect("/approvals")


async def _fold(visit: Visit, found: Job) -> _Folded:
    """Goes on from the last view. Each view makes the call, which checks that it may."""
    folded = _folded[found.id] = _folded.pop(found.id, _Folded())
    drop_oldest(_folded, _JOBS_KEPT)
    async with folded.lock:
        deadline = time.monotonic() + _FOLD_SECONDS
        while True:
            update = await visit.call(
                calls.WatchJob, job_id=found.id, cursor=folded.cursor, timeout=0
            )
            for task in update.ended:
                folded.folding.add(task)
            folded.cursor, folded.complete = update.cursor, update.last
            if update.last or not update.ended or time.monotonic() > deadline:
                return folded


async def _with_samples(visit: Visit, groups: list[Group[str]]) -> list[tuple[Group[str], Task]]:
    found = []
    for group in groups:
        with suppress(NotFoundError):  # Retention may have taken it since.
            found.append((group, await visit.call(calls.GetTask, task_id=group.sample)))
    return found


def _to(visit: Visit, found: Job) -> Reply:
    return visit.redirect(f"/jobs/{found.id}")
