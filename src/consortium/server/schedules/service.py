"""What can be asked of schedules, and the loop that fires them."""

import asyncio
import logging
import time
import uuid

from msgspec.structs import replace
from sqlalchemy import select

from consortium.errors import ConflictError, LimitError, NotFoundError
from consortium.protocol import calls
from consortium.protocol.access import Action, Right
from consortium.protocol.schedules import Schedule
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.jobs import batches
from consortium.server.jobs.service import Jobs
from consortium.server.paging import page
from consortium.server.schedules.firing import fire
from consortium.server.schedules.stored import Definition, Progress, StoredSchedule, schedule_of
from consortium.server.schedules.timetable import Timetable
from consortium.server.store import schema, statements
from consortium.server.tasks import permissions
from consortium.server.tasks.service import Tasks
from consortium.support.futures import see_through

MAX_SCHEDULES = 1000
"""For each user."""
MAX_REQUEST_BYTES = 16 * 1024
"""Of a schedule's target and arguments, so that a page of them fits in one reply."""
TICK_SECONDS = 1.0

log = logging.getLogger("consortium.schedules")


class Schedules:
    def __init__(self, tasks: Tasks, jobs: Jobs) -> None:
        self.clock = time.time
        self._tasks = tasks
        self._jobs = jobs
        self._resources = tasks.dispatcher.resources
        self._database = self._resources.database
        self._all: dict[str, StoredSchedule] = {}
        self._one_at_a_time = asyncio.Lock()

    async def load(self) -> None:
        for row in await self._database.rows(select(schema.schedules)):
            self._all[row.name] = schedule_of(row)

    async def run(self) -> None:
        """By the wall clock, which a timer would not follow through a step or a suspend."""
        while True:
            await asyncio.sleep(TICK_SECONDS)
            await self.fire_due()

    async def fire_due(self) -> None:
        for name in [name for name, each in self._all.items() if each.is_due(self.clock())]:
            async with self._one_at_a_time:
                if (schedule := self._all.get(name)) and schedule.is_due(self.clock()):
                    try:
                        await fire(self._resources, self._jobs, schedule, self.clock)
                    except Exception:  # One schedule's fault must not stop the others.
                        log.exception("The schedule %s failed", name)

    async def add(self, caller: Caller, call: calls.AddSchedule) -> Schedule:
        definition = self._define(caller, call)
        timetable = Timetable(definition.cron, definition.time_zone)
        schedule = StoredSchedule(definition, Progress(timetable.after(self.clock())))

        async def store() -> Schedule:
            async with self._one_at_a_time:
                if holder := self._all.get(call.name):
                    known = holder.definition
                    if known.key and (known.key, known.owner) == (call.job.key, caller.name):
                        return holder.record()
                    raise ConflictError(f"There already is a schedule named {call.name!r}.")
                owners = [each.definition.owner for each in self._all.values()]
                if owners.count(caller.name) >= MAX_SCHEDULES:
                    raise LimitError(f"A user may have {MAX_SCHEDULES:,} schedules at most.")
                record = schedule.record()
                added = audit.entry(caller.name, "schedule.added", schedule=call.name, shown=record)
                await self._database.writer.commit(schedule.insertion(), added)
                self._all[call.name] = schedule
                return record

        # It goes on if its caller leaves, so that what is stored is also what fires.
        return await see_through(store())

    async def select(self, caller: Caller, call: calls.ListSchedules) -> list[Schedule]:
        role = caller.role
        everything = Action.READ in role.unlimited or Right.ADMINISTER in role.rights
        visible = (
            each
            for each in self._all.values()
            if call.owner in (None, each.definition.owner)
            and (everything or each.definition.owner == caller.name)
        )
        chosen = page(visible, lambda each: each.definition.name, call.after, call.limit)
        return await self._with_job_states([each.record() for each in chosen])

    async def pause(self, caller: Caller, call: calls.PauseSchedule) -> Schedule:
        async with self._one_at_a_time:
            schedule = self._managed(caller, call.name)
            progress, definition = schedule.progress, schedule.definition
            if progress.paused != call.paused:
                next_at, now = progress.next_at, self.clock()
                if not call.paused and next_at is not None and next_at <= now:
                    next_at = Timetable(definition.cron, definition.time_zone).after(now)
                schedule.progress = replace(progress, paused=call.paused, next_at=next_at)
                action = "schedule.paused" if call.paused else "schedule.resumed"
                self._database.writer.write(*schedule.advancement(schedule.progress))
                self._database.writer.write(*audit.entry(caller.name, action, schedule=call.name))
            await self._database.writer.synced()
        return (await self._with_job_states([schedule.record()]))[0]

    async def remove(self, caller: Caller, call: calls.RemoveSchedule) -> None:
        async with self._one_at_a_time:
            self._managed(caller, call.name)
            del self._all[call.name]
            writer = self._database.writer
            writer.write(statements.DELETE_SCHEDULE, {"where": call.name})
            writer.write(*audit.entry(caller.name, "schedule.removed", schedule=call.name))
            await writer.synced()

    def _define(self, caller: Caller, call: calls.AddSchedule) -> Definition:
        """Refuses now what a firing would refuse now, so that a mistake is not found at night."""
        resources, job = self._resources, call.job
        timetable = Timetable(call.cron, call.time_zone)
        offering = resources.catalogue.get(job.capability)
        request, arguments = self._tasks.submissions.request(job, 0)
        if len(arguments) + len(job.target.encode()) > MAX_REQUEST_BYTES:
            raise LimitError(
                f"A schedule's target and arguments are at most {MAX_REQUEST_BYTES:,} bytes."
            )
        batches.check(job.rollout)
        for member in resources.roster.select(job.target):
            permissions.require(resources, caller, Action.RUN, offering.name, member.name, request)
        schedule_id, secret = str(uuid.uuid4()), offering.secret_options
        return Definition(
            id=schedule_id,
            key=job.key,
            name=call.name,
            owner=caller.name,
            cron=timetable.cron,
            time_zone=timetable.zone.key,
            capability=offering.name,
            request=request,
            sealed_arguments=resources.sealer.seal(schedule_id, arguments) if secret else None,
            secret_options=secret,
            rollout=job.rollout,
            overlap=call.overlap,
            catch_up=call.catch_up,
        )

    def _managed(self, caller: Caller, name: str) -> StoredSchedule:
        if (schedule := self._all.get(name)) is None:
            raise NotFoundError(f"No schedule is named {name!r}. See `consortium schedules list`.")
        if schedule.definition.owner != caller.name:
            permissions.require_right(caller, Right.ADMINISTER)
        return schedule

    async def _with_job_states(self, records: list[Schedule]) -> list[Schedule]:
        ids = [each.last.job_id for each in records if each.last and each.last.job_id]
        states = await self._jobs.states(ids)
        for record in records:
            if record.last and (state := states.get(record.last.job_id or "")):
                record.last = replace(record.last, job_state=state)
        return records
