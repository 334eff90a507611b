"""What can be asked of jobs."""

import asyncio
from contextlib import suppress
from itertools import islice

from sqlalchemy import Connection, select

from consortium.errors import ConflictError, NotFoundError, PermissionDeniedError
from consortium.protocol import calls, records
from consortium.protocol.access import Action
from consortium.protocol.jobs import Forecast, Job, JobState, JobSummary, JobUpdate
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.jobs import approval, stored
from consortium.server.jobs.admission import Admission
from consortium.server.jobs.forecast import forecast
from consortium.server.jobs.retry import repetition
from consortium.server.jobs.run import Crew, JobRun
from consortium.server.jobs.share import SLICE, Share
from consortium.server.jobs.stored import JobHeading, Plan, StoredJob
from consortium.server.store import schema
from consortium.server.store.portable import STREAMED
from consortium.server.tasks import permissions
from consortium.server.tasks.listing import likely_jobs
from consortium.server.tasks.service import Tasks
from consortium.server.tasks.stored import StoredTask
from consortium.support.signals import deadline_after

_GATHER_SECONDS_PER_TASK = 5e-6
"""Each update counts the job's tasks, so a larger job gathers more ends into one."""
_UNFINISHED = (JobState.RUNNING, JobState.AWAITING_APPROVAL)


class Jobs:
    def __init__(self, tasks: Tasks) -> None:
        self._tasks = tasks
        self._resources = tasks.dispatcher.resources
        self._database = self._resources.database
        self._dispatcher = tasks.dispatcher
        self.live: dict[str, JobRun] = {}
        self._admission = Admission(tasks, lambda *job: self._add(*job).start(self._forget))

    async def load(self) -> None:
        """Before the tasks are recovered, so that each finds its job."""
        jobs, tasks = schema.jobs, schema.tasks.c
        ends = select(tasks.agent, tasks.state, tasks.finished_at).order_by(tasks.job_rank)
        for row in await self._database.rows(select(jobs).where(jobs.c.finished_at.is_(None))):
            found = stored.job_of(row)
            job = self._add(found.heading, found.plan, None, row.released)
            query = ends.where(tasks.job_id == row.id, tasks.job_rank > 0)
            for end in await self._database.rows(query):
                job.count_end(end.agent, TaskState(end.state), end.finished_at)

    def resume(self) -> None:
        for job in self.live.values():
            job.start(self._forget)

    def _add(
        self, heading: JobHeading, plan: Plan, share: Share | None, released: int = 0
    ) -> JobRun:
        crew: Crew
        if node := self._resources.node:
            crew = node.crew(heading.id, released)
        else:
            crew = self._dispatcher.jobs[heading.id] = share or Share(self._dispatcher, plan)
        self.live[heading.id] = job = JobRun(self._dispatcher, heading, plan, crew)
        return job

    def _forget(self, job_id: str) -> None:
        if isinstance(self.live.pop(job_id).crew, Share):
            del self._dispatcher.jobs[job_id]

    async def submit(self, caller: Caller, call: calls.SubmitJob) -> Job:
        return await _record(await self._find(await self._admission.admit(caller, call)))

    async def submit_tasks(self, caller: Caller, call: calls.Submit) -> list[records.Task]:
        """Tasks for anything but one agent's name make a job."""
        if call.target in self._resources.roster.by_name:
            return await self._tasks.submit(caller, call)
        shared = set(calls.SubmitJob.__struct_fields__).intersection(call.__struct_fields__)
        fields = {name: getattr(call, name) for name in shared}
        job = await self._find(await self._admission.admit(caller, calls.SubmitJob(**fields)))
        await _until_ended(job, None if call.wait else 0)
        found: list[records.Task] = []
        while page := await self._tasks_after(job, found[-1].id if found else ""):
            found += page
        return found

    async def forecast(self, caller: Caller, call: calls.ForecastJob) -> list[Forecast]:
        request, _ = self._tasks.submissions.request(call.job, 0)
        return await forecast(self._resources, caller, request, call.job.rollout)

    async def retry(self, caller: Caller, call: calls.RetryJob) -> Job:
        job = await self._readable(caller, call.job_id)
        again, gone = await repetition(self._resources, job.heading, job.plan, call)
        job_id = await self._admission.admit(caller, again, job.heading.id, gone)
        return await _record(await self._find(job_id))

    async def wait(self, caller: Caller, call: calls.WaitJob) -> Job:
        """The job once it has ended, or as it stands after the timeout."""
        job = await self._readable(caller, call.job_id, or_approvable=True)
        await _until_ended(job, call.timeout)
        self._require_read(caller, job, or_approvable=True)
        return await _record(job)

    async def watch(self, caller: Caller, call: calls.WatchJob) -> JobUpdate:
        job, cursor = await self._readable(caller, call.job_id), call.cursor
        total = through = job.heading.total
        ended: list[StoredTask] = []
        if isinstance(job, JobRun):
            deadline = deadline_after(call.timeout)
            with suppress(TimeoutError):
                while job.ended <= cursor and job.heading.finished_at is None:
                    await job.changed.wait(deadline)
            if job.ended < min(total, cursor + stored.PAGE_TASKS) and total > SLICE:
                await asyncio.sleep(total * _GATHER_SECONDS_PER_TASK)
            if job.ended == total:
                await _until_ended(job, call.timeout)
            # Again, since the role may have changed during the wait.
            self._require_read(caller, job, or_approvable=False)
            through = job.ended
            while len(ended) < stored.PAGE_TASKS and (task := job.small_results.get(cursor + 1)):
                ended.append(task)
                cursor += 1
        if not ended and cursor < through:
            rank, job_id = schema.tasks.c.job_rank, job.heading.id
            page = await self._database.read(
                lambda connection: stored.read_page(connection, job_id, rank, call.cursor, through)
            )
            # Retention may have removed some.
            ended, cursor = [task for task, _ in page], page[-1][1].job_rank if page else through
        summary = await _summary(job)
        last = cursor >= total and summary.finished_at is not None
        return JobUpdate(summary, [task.record() for task in ended], cursor, last)

    async def read_tasks(self, caller: Caller, call: calls.ReadJobTasks) -> list[records.Task]:
        return await self._tasks_after(await self._readable(caller, call.job_id), call.after)

    async def cancel(self, caller: Caller, call: calls.CancelJob) -> Job:
        job = await self._readable(caller, call.job_id, or_approvable=True)
        heading = job.heading
        if heading.submitted_by != caller.name:
            for agent in job.plan.agents:
                permissions.require(
                    self._resources, caller, Action.RUN, heading.capability, agent, job.plan.request
                )
        cancelled = heading.state is JobState.CANCELLED
        if isinstance(job, JobRun) and job.ended < heading.total and not cancelled:
            self._database.writer.write(*audit.entry(caller.name, "job.cancelled", job=heading.id))
            job.stop(JobState.CANCELLED, f"Cancelled by {caller.name}.")
        await self._database.writer.synced()
        return await _record(job)

    async def approve(self, caller: Caller, call: calls.ApproveJob) -> Job:
        job = await self._undecided(caller, call.job_id)
        await approval.approve(self._resources, job, caller, call.approval_id)
        return await _record(job)

    async def deny(self, caller: Caller, call: calls.DenyJob) -> Job:
        job = await self._undecided(caller, call.job_id)
        approval.deny(self._resources, job, caller, call.reason)
        await self._database.writer.synced()
        return await _record(job)

    async def states(self, ids: list[str]) -> dict[str, JobState]:
        """Of those jobs that are still kept."""
        running = filter(None, map(self.live.get, ids))
        live = {job.heading.id: (await _summary(job)).state for job in running}
        jobs = schema.jobs.c
        rows = await self._database.rows(select(jobs.id, jobs.state).where(jobs.id.in_(ids)))
        return {row.id: JobState(row.state) for row in rows} | live

    async def summaries(self, caller: Caller, call: calls.ListJobs) -> list[JobSummary]:
        jobs = schema.jobs.c
        everything = Action.READ in caller.role.unlimited
        query = select(*stored.HEADING_COLUMNS).order_by(jobs.id.desc())
        for name in ("capability", "submitted_by"):
            if (wanted := getattr(call, name)) is not None:
                query = query.where(jobs[name] == wanted)
        if call.before is not None:
            query = query.where(jobs.id < call.before)
        # In a cluster each of these is a query, so they are made only where they are needed.
        live: dict[str, JobSummary] = {}
        if call.state in _UNFINISHED:
            live = {job_id: await _summary(job) for job_id, job in list(self.live.items())}
            query = query.where(jobs.id.in_([k for k, v in live.items() if v.state is call.state]))
        elif call.state:
            query = query.where(jobs.state == call.state, jobs.finished_at.is_not(None))
        if not (caller.role.has_any(Action.READ) or caller.role.has_any(Action.APPROVE)):
            query, everything = query.where(jobs.submitted_by == caller.name), True

        async def summary(heading: JobHeading) -> JobSummary:
            if heading.finished_at is None and (job := self.live.get(heading.id)):
                return live.get(heading.id) or await _summary(job)
            return heading.summary()

        def read(connection: Connection) -> list[JobHeading]:
            likely = query
            if not everything:
                likely = query.add_columns(jobs.plan)
                likely = likely.where(likely_jobs(connection, self._resources, caller))
            with connection.execute(likely, execution_options=STREAMED) as rows:
                visible = (
                    row
                    for row in rows
                    if everything or self._may_read(caller, stored.job_of(row), or_approvable=True)
                )
                return [stored.heading_of(row) for row in islice(visible, call.limit)]

        return [await summary(heading) for heading in await self._database.read(read)]

    async def _tasks_after(self, job: JobRun | StoredJob, after: str) -> list[records.Task]:
        page = await self._database.read(
            lambda connection: stored.read_page(
                connection, job.heading.id, schema.tasks.c.id, after
            )
        )
        return [task.record() for task, _ in page]

    def _may_read(self, caller: Caller, job: JobRun | StoredJob, *, or_approvable: bool) -> bool:
        """It takes what each of its tasks takes. An approver sees the job, but no results."""
        heading, request = job.heading, job.plan.request
        if heading.submitted_by == caller.name or Action.READ in caller.role.unlimited:
            return True
        actions = [Action.READ]
        if or_approvable and heading.finished_at is None:
            actions.append(Action.APPROVE)

        def covered(action: Action, agent: str) -> bool:
            return not permissions.objection(
                self._resources, caller, action, heading.capability, agent, request
            )

        return all(any(covered(each, agent) for each in actions) for agent in job.plan.agents)

    def _require_read(
        self, caller: Caller, job: JobRun | StoredJob, *, or_approvable: bool
    ) -> None:
        if not self._may_read(caller, job, or_approvable=or_approvable):
            raise PermissionDeniedError(f"{caller} may not read that job.")

    async def _readable(
        self, caller: Caller, job_id: str, *, or_approvable: bool = False
    ) -> JobRun | StoredJob:
        job = await self._find(job_id)
        self._require_read(caller, job, or_approvable=or_approvable)
        return job

    async def _undecided(self, caller: Caller, job_id: str) -> JobRun:
        job = await self._readable(caller, job_id, or_approvable=True)
        if not isinstance(job, JobRun):
            raise ConflictError(f"Job {job.heading.id} has already ended {job.heading.state}.")
        await job.crew.look()
        return job

    async def _find(self, job_id: str) -> JobRun | StoredJob:
        job_id = job_id.strip().lower()
        if job := self.live.get(job_id):
            return job
        rows = await self._database.rows(select(schema.jobs).where(schema.jobs.c.id == job_id))
        if not rows:
            raise NotFoundError(
                f"No job has the id {job_id!r:.80}. See `consortium jobs list`; "
                "a task's id goes to `consortium tasks`."
            )
        # An unfinished row here was stored an instant ago, and its run is about to say so.
        return stored.job_of(rows[0]) if rows[0].finished_at else await self._find(job_id)


async def _summary(job: JobRun | StoredJob) -> JobSummary:
    if isinstance(job, JobRun) and job.heading.finished_at is None:
        await job.crew.look()
    return job.summary()


async def _record(job: JobRun | StoredJob) -> Job:
    summary = await _summary(job)
    waits = summary.finished_at is None
    approvals = approval.pending(job) if waits and isinstance(job, JobRun) else []
    return stored.job_record(summary, job.plan, approvals)


async def _until_ended(job: JobRun | StoredJob, timeout: float | None) -> None:
    deadline = deadline_after(timeout)
    with suppress(TimeoutError):
        while isinstance(job, JobRun) and job.heading.finished_at is None:
            await job.changed.wait(deadline)
