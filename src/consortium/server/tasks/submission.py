"""Accepting tasks. One is on disk before its submitter hears of it."""

import asyncio
import time
from collections import OrderedDict
from functools import partial

from sqlalchemy import select

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, LimitError
from consortium.framework.options import parse_words, redact, resolve_arguments
from consortium.framework.options.base import OptionError
from consortium.protocol.access import Action
from consortium.protocol.calls import Submit, SubmitJob
from consortium.protocol.data import decode_data, encode_data
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.catalogue import Offering
from consortium.server.store import schema, statements
from consortium.server.store.writer import Change, Values
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.launching import launch_entry, prepare_launch, send_launch
from consortium.server.tasks.outcomes import platform_refusal
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import Heading, Request, pack
from consortium.support.futures import settle
from consortium.support.ids import IdSource

MAX_DEPTH = 8
"""Of tasks that start tasks."""

_NOT_LAUNCHED = {"started_at": None, "number": None, "launch": None}
_ROW_ALLOWANCE = 1024
_RETRIES_REMEMBERED = 50_000


class Submissions:
    def __init__(self, dispatcher: Dispatcher, last_id: str | None) -> None:
        self._dispatcher = dispatcher
        self._resources = dispatcher.resources
        self.ids = IdSource(last_id)
        self._looking_up: dict[tuple[str, str], asyncio.Event] = {}
        # A first try that a proxy held up can arrive after its own retry.
        self._retried: OrderedDict[str, None] = OrderedDict()

    async def submit(
        self, caller: Caller, call: Submit, depth: int = 0
    ) -> list[TaskRun] | list[str]:
        """The new tasks; or, if the call's key has been seen, the ids of those it made then."""
        if call.key is None or (call.first_try and call.key not in self._retried):
            return await self._accept(caller, call, depth)
        self._retried[call.key] = None
        if len(self._retried) > _RETRIES_REMEMBERED:
            self._retried.popitem(last=False)
        slot = caller.name, call.key
        while busy := self._looking_up.get(slot):
            await busy.wait()
        self._looking_up[slot] = done = asyncio.Event()
        try:
            return await self._earlier(caller, call) or await self._accept(caller, call, depth)
        finally:
            del self._looking_up[slot]
            done.set()

    async def _earlier(self, caller: Caller, call: Submit) -> list[str]:
        database, tasks = self._resources.database, schema.tasks.c
        await database.writer.synced()  # The first try may still be on its way to the disk.
        query = select(tasks.id, tasks.request, tasks.submitted_by).where(tasks.key == call.key)
        rows = [row for row in await database.rows(query) if row.submitted_by == caller.name]
        if rows and not self.request(call, 0)[0].asks_the_same_as(rows[0].request):
            raise key_is_taken()
        return sorted(row.id for row in rows)

    def request(self, call: Submit | SubmitJob, depth: int) -> tuple[Request, bytes]:
        """The request as it is shown, and the arguments with their secrets."""
        offering = self._resources.catalogue.get(call.capability)
        options, given = offering.cls.options, call.arguments
        try:
            if call.words:
                given = given | parse_words(options, call.words)
            arguments = resolve_arguments(options, given)
            encoded = encode_data(arguments)
        except InvalidRequestError as error:
            raise OptionError(f"{offering.name}: {error}", getattr(error, "option", "")) from None
        shown = encode_data(redact(options, arguments)) if offering.secret_options else encoded
        request = Request(offering.lookup, call.target, shown, call.timeout, call.queue_for, depth)
        return request, encoded

    async def _accept(self, caller: Caller, call: Submit, depth: int) -> list[TaskRun]:
        resources, dispatcher = self._resources, self._dispatcher
        offering = resources.catalogue.get(call.capability)
        request, arguments = self.request(call, depth)
        if len(members := resources.roster.select(call.target)) > 1:
            raise InvalidRequestError(
                f"{call.target!r:.120} matches {len(members)} agents, but this call takes one."
            )
        if depth > MAX_DEPTH:
            raise LimitError(f"Tasks that start tasks may be nested {MAX_DEPTH} deep at most.")
        if resources.node:
            resources.node.holding.require(members[0].id)
        lane = dispatcher.lane(members[0])
        self.check(caller, lane, offering, request)
        self.claim_room(1, arguments)
        runs = [self.new_run(caller, lane, offering, request, arguments)]
        try:
            changes = self.place(caller, runs[0], call.key)
        except Exception:
            self.withdraw(runs)
            raise
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        resources.database.writer.offer(changes, partial(self.on_verdict, runs, stored))
        await stored
        return runs

    # The steps of acceptance, which a job takes too.

    def check(self, caller: Caller, lane: Lane, offering: Offering, request: Request) -> None:
        resources, name = self._resources, lane.member.name
        permissions.require(resources, caller, Action.RUN, offering.name, name, request)
        if len(lane.waiting) + len(lane.held) >= (most := resources.limits.queued_per_agent):
            raise queue_is_full(name, most)

    def claim_room(self, tasks: int, arguments: bytes) -> None:
        self._resources.disk.claim(tasks * (_ROW_ALLOWANCE + 2 * len(arguments)))

    def new_run(
        self,
        caller: Caller,
        lane: Lane,
        offering: Offering,
        request: Request,
        arguments: bytes,
        job_id: str | None = None,
    ) -> TaskRun:
        task_id, name = self.ids.next(), lane.member.name
        heading = Heading(
            task_id, name, offering.name, TaskState.QUEUED, caller.name, time.time(), job_id=job_id
        )
        return self._dispatcher.new_run(lane, offering, heading, request, arguments)

    def hold(self, caller: Caller, run: TaskRun) -> Change:
        """What stores a task that its job will place later. The job's audit record tells of it."""
        return statements.ADD_TASK, self._row(caller, run, None) | _NOT_LAUNCHED

    def _row(self, caller: Caller, run: TaskRun, key: str | None) -> Values:
        heading, offering, lane = run.heading, run.offering, run.lane
        if self._resources.directory.rules and (
            rule := approval.rule_for(self._resources, caller.name, offering, lane.member)
        ):
            run.consent = approval.ask_first(run, rule)
            heading.state = TaskState.AWAITING_APPROVAL
        return {
            "id": heading.id,
            "agent_id": lane.member.id,
            "agent": heading.agent,
            "capability": heading.capability,
            "state": heading.state.value,
            "submitted_by": caller.name,
            "key": key,
            "created_at": heading.created_at,
            "request": pack(run.request),
            "sealed_arguments": run.seal(run.arguments) if run.secrets else None,
            "approval": pack(run.consent) if run.consent else None,
            "job_id": heading.job_id,
        }

    def place(self, caller: Caller, run: TaskRun, key: str | None) -> list[Change]:
        """Hold the task's place in its lane, and return what stores it."""
        heading, offering, lane = run.heading, run.offering, run.lane
        row = self._row(caller, run, key)
        if (
            offering.launches_as_submitted
            and lane.is_free
            and not (lane.waiting or run.consent or platform_refusal(offering.cls, lane.member))
        ):
            # The launch joins the first commit, and one audit record tells of both.
            lane.active.add(run)
            row |= prepare_launch(run, approval.as_submitted(run))
            return [(statements.ADD_TASK, row), launch_entry(run)]
        if run.consent:
            lane.held.add(run)
        else:
            lane.waiting[run] = None
        submitted = audit.entry(
            caller.name,
            "task.submitted",
            task=heading.id,
            agent=heading.agent,
            capability=heading.capability,
            techniques=offering.techniques,
            arguments=decode_data(run.request.arguments),
            approval_rule=run.consent.approval.rule if run.consent else None,
        )
        return [(statements.ADD_TASK, row | _NOT_LAUNCHED), submitted]

    def on_verdict(
        self, runs: list[TaskRun], stored: asyncio.Future[None], error: ConsortiumError | None
    ) -> None:
        settle(stored, error)
        if error:
            self.withdraw(runs)
            return
        for run in runs:
            run.stored = True
            if run.launch:
                send_launch(run)
                run.start()
            else:
                run.wait_in(run.heading.state)

    def withdraw(self, runs: list[TaskRun]) -> None:
        for run in runs:
            self._dispatcher.forget(run)
            if run.line:
                run.lane.close_line(run.line)
            run.lane.leave(run)


def queue_is_full(agent: str, most: int) -> LimitError:
    return LimitError(f"The queue of {agent} is full, at {most:,} tasks.")


def key_is_taken() -> ConflictError:
    return ConflictError("That idempotency key was used for a different request.")
