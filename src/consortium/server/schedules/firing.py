"""One firing of a schedule.

Its job is stored first, under a key made of the schedule and the time it was waiting for, and the
schedule moves on after that. A crash between the two finds the job by its key.
"""

import logging
from collections.abc import Callable

from sqlalchemy import select

from consortium.errors import ConsortiumError, PermissionDeniedError, UnreachableError
from consortium.protocol.calls import SubmitJob
from consortium.protocol.data import decode_data
from consortium.protocol.jobs import JobState
from consortium.protocol.schedules import Firing, Outcome
from consortium.server.access import audit
from consortium.server.jobs.service import Jobs
from consortium.server.schedules.stored import Definition, Progress, StoredSchedule
from consortium.server.schedules.timetable import Timetable
from consortium.server.store import schema
from consortium.server.store.times import moment
from consortium.server.tasks.resources import Resources
from consortium.support.display import printable
from consortium.support.durations import format_duration

log = logging.getLogger("consortium.schedules")


async def fire(
    resources: Resources, jobs: Jobs, schedule: StoredSchedule, clock: Callable[[], float]
) -> None:
    """Of the times that have come, only the latest can run."""
    definition, progress = schedule.definition, schedule.progress
    assert progress.next_at is not None
    timetable = Timetable(definition.cron, definition.time_zone)
    key, table = f"schedule:{definition.id}:{progress.next_at:.0f}", schema.jobs.c
    query = select(table.id, table.created_at)
    query = query.where(table.key == key, table.submitted_by == definition.owner)
    earlier, writer = await resources.database.rows(query), resources.database.writer
    # Only now, since a read waits out an outage of the database.
    if not schedule.is_due(now := clock()):
        return
    if earlier:
        due = timetable.latest(progress.next_at, min(now, earlier[0].created_at))
        firing = Firing(moment(due), Outcome.STARTED, job_id=earlier[0].id)
    elif now - (due := timetable.latest(progress.next_at, now)) > definition.catch_up:
        allowed = format_duration(definition.catch_up)
        reason = f"It was more than {allowed} late: the server was down, or its clock jumped."
        firing = Firing(moment(due), Outcome.MISSED, reason)
    elif not definition.overlap and await _is_unfinished(jobs, progress.last_job):
        firing = Firing(moment(due), Outcome.OVERLAPPED, f"Job {progress.last_job} had not ended.")
    else:
        try:
            job_id = await _start(resources, jobs, definition, key)
        except ConsortiumError as error:
            if isinstance(error, UnreachableError) and writer.failing:
                return  # It stays due until the database is back.
            firing = Firing(moment(due), Outcome.REFUSED, str(error))
        else:
            firing = Firing(moment(due), Outcome.STARTED, job_id=job_id)
    if firing.message:
        log.warning("The schedule %s did not run. %s", definition.name, printable(firing.message))

    last_job = firing.job_id or progress.last_job
    schedule.progress = Progress(timetable.after(due), last=firing, last_job=last_job)
    writer.write(*schedule.advancement(schedule.progress))
    details = {"due_at": firing.due_at, "outcome": firing.outcome, "message": firing.message}
    details |= {"schedule": definition.name, "owner": definition.owner}
    writer.write(*audit.entry(audit.SERVER, "schedule.fired", job=firing.job_id, **details))
    await writer.synced()


async def _is_unfinished(jobs: Jobs, job_id: str | None) -> bool:
    states = await jobs.states([job_id] if job_id else [])
    return not {JobState.RUNNING, JobState.AWAITING_APPROVAL}.isdisjoint(states.values())


async def _start(resources: Resources, jobs: Jobs, definition: Definition, key: str) -> str:
    owner, request = resources.directory.users.get(definition.owner), definition.request
    if owner is None:
        raise PermissionDeniedError(f"Its owner, {definition.owner}, was removed.")
    arguments = request.arguments
    if definition.sealed_arguments:
        arguments = resources.sealer.open(definition.id, definition.sealed_arguments)
        # A reload may have made an option plain, and a plain one is stored and shown.
        secret = resources.catalogue.get(request.lookup).secret_options
        if exposed := set(definition.secret_options).difference(secret):
            raise ConsortiumError(f"The option {min(exposed)!r} is no longer secret.")
    call = SubmitJob(
        request.target,
        request.lookup,
        decode_data(arguments),
        timeout=request.timeout,
        queue_for=request.queue_for,
        key=key,
        rollout=definition.rollout,
    )
    return (await jobs.submit(owner, call)).id
