"""Accepting a job: it and all its tasks are stored in one commit, or none is."""

import asyncio
import time
from collections.abc import Callable, Sequence

import msgspec
from sqlalchemy import func, select

from consortium.errors import ConsortiumError
from consortium.protocol.calls import SubmitJob
from consortium.protocol.data import decode_data
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.fleet.roster import Member
from consortium.server.jobs.forecast import choose
from consortium.server.jobs.share import SLICE, Share, paced
from consortium.server.jobs.stored import TARGET_SHOWN, JobHeading, Plan, job_of
from consortium.server.store import schema, statements
from consortium.server.store.writer import Change
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.service import Tasks
from consortium.server.tasks.stored import pack
from consortium.server.tasks.submission import key_is_taken, queue_is_full
from consortium.support.futures import see_through, settle


class Admission:
    def __init__(
        self, tasks: Tasks, start: Callable[[JobHeading, Plan, Share | None], None]
    ) -> None:
        """`start` gets each job once it is stored, with its tasks if they are all here."""
        self._start = start
        self._tasks = tasks
        self._dispatcher = tasks.dispatcher
        self._resources = tasks.dispatcher.resources
        self._one_at_a_time = asyncio.Lock()

    async def admit(
        self,
        caller: Caller,
        call: SubmitJob,
        retry_of: str | None = None,
        gone: Sequence[str] = (),
    ) -> str:
        """The id of the new job; or, if the call's key has been seen, of the one it made then."""

        async def in_turn() -> str:
            async with self._one_at_a_time:
                earlier = call.key is not None and await self._earlier(caller, call)
                return earlier or await self._accept(caller, call, retry_of, gone)

        # It goes on if its caller leaves, whose next try then finds it by the key.
        return await see_through(in_turn())

    async def _earlier(self, caller: Caller, call: SubmitJob) -> str | None:
        jobs = schema.jobs
        query = select(jobs).where(jobs.c.key == call.key, jobs.c.submitted_by == caller.name)
        if not (rows := await self._resources.database.rows(query)):
            return None
        job, (request, _) = job_of(rows[0]), self._tasks.submissions.request(call, 0)
        if job.plan.rollout != call.rollout or not request.asks_the_same_as(pack(job.plan.request)):
            raise key_is_taken()
        return job.heading.id

    async def _accept(
        self, caller: Caller, call: SubmitJob, retry_of: str | None, gone: Sequence[str]
    ) -> str:
        resources, dispatcher = self._resources, self._dispatcher
        submissions = self._tasks.submissions
        offering = resources.catalogue.get(call.capability)
        request, arguments = submissions.request(call, 0)
        members, skipped = choose(resources.roster, call.target, call.rollout)
        lanes = [dispatcher.lane(member) for member in members]
        async for lane in paced(lanes):
            submissions.check(caller, lane, offering, request)
        submissions.claim_room(len(lanes), arguments)

        names = [member.name for member in members]
        plan = Plan(request, call.rollout, names, [*skipped, *gone], retry_of)
        shown = call.target[:TARGET_SHOWN]
        heading = JobHeading(
            submissions.ids.next(), offering.name, shown, caller.name, time.time(), len(names)
        )
        # A target can name every host, so a copy in each task would be quadratic.
        shared = msgspec.structs.replace(request, target="")

        def new_run(lane: Lane) -> TaskRun:
            return submissions.new_run(caller, lane, offering, shared, arguments, heading.id)

        changes = self._job_changes(heading, plan, call.key, offering.techniques)
        if resources.node is None:
            await self._store_and_run(caller, heading, plan, changes, lanes, new_run)
            return heading.id
        # In a cluster each agent's own node finds its task in the database.
        await self._check_stored_queues(members)
        async for lane in paced(lanes):
            run = new_run(lane)
            try:
                changes.append(submissions.hold(caller, run))
            finally:
                submissions.withdraw([run])
        await resources.database.writer.commit(*changes)
        self._start(heading, plan, None)
        return heading.id

    async def _check_stored_queues(self, members: list[Member]) -> None:
        """Other nodes have their lanes."""
        tasks, most = schema.tasks.c, self._resources.limits.queued_per_agent
        query = select(tasks.agent_id).group_by(tasks.agent_id).having(func.count() >= most)
        query = query.where(tasks.finished_at.is_(None), tasks.started_at.is_(None))
        names = {member.id: member.name for member in members}
        if len(names) <= SLICE:
            query = query.where(tasks.agent_id.in_(names))
        for row in await self._resources.database.rows(query):
            if row.agent_id in names:
                raise queue_is_full(names[row.agent_id], most)

    async def _store_and_run(
        self,
        caller: Caller,
        heading: JobHeading,
        plan: Plan,
        changes: list[Change],
        lanes: list[Lane],
        new_run: Callable[[Lane], TaskRun],
    ) -> None:
        submissions, share = self._tasks.submissions, Share(self._dispatcher, plan)
        # Launches are numbered and stored in one turn of the loop, so only a slice can join in.
        prompt = sum(share.batch_of[name] == 0 for name in plan.agents[:SLICE])
        runs: list[TaskRun] = []
        rest: list[Change] = []
        try:
            async for lane in paced(lanes):
                runs.append(run := new_run(lane))
                share.adopt(run)
                if len(runs) > prompt:
                    rest.append(submissions.hold(caller, run))
            for run in runs[:prompt]:
                run.gated = False
                changes += submissions.place(caller, run, None)
        except Exception:
            submissions.withdraw(runs)
            raise
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()

        def on_verdict(error: ConsortiumError | None) -> None:
            if error:
                submissions.withdraw(runs)
                return settle(stored, error)
            for run in runs:
                run.stored = True
            submissions.on_verdict(runs[:prompt], stored, None)
            return self._start(heading, plan, share)

        self._resources.database.writer.offer([*changes, *rest], on_verdict)
        await stored

    @staticmethod
    def _job_changes(
        heading: JobHeading, plan: Plan, key: str | None, techniques: list[str]
    ) -> list[Change]:
        row = msgspec.structs.asdict(heading) | {"key": key, "plan": pack(plan)}
        row["first_agent"] = plan.agents[0]
        submitted = audit.entry(
            heading.submitted_by,
            "job.submitted",
            job=heading.id,
            capability=heading.capability,
            techniques=techniques,
            arguments=decode_data(plan.request.arguments),
            target=heading.target,
            agents=plan.agents,
            rollout=plan.rollout,
            retry_of=plan.retry_of,
        )
        return [(statements.ADD_JOB, row | {"state": heading.state.value}), submitted]
