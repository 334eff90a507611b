"""Accepting tasks. One is on disk before its submitter hears of it."""

import asyncio
import time
from collections import OrderedDict
from functools import partial

from sqlalchemy import select

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, LimitError
from consortium.framework.options import parse_words, redact, resolve_arguments
from consortium.protocol.access import Action
from consortium.protocol.calls import Submit
from consortium.protocol.data import decode_data, encode_data
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.store import schema, statements
from consortium.server.store.writer import Change, settle
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.outcomes import platform_refusal
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import Heading, Request, pack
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
        self._ids = IdSource(last_id)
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
        if rows and not self._request(call, 0)[0].asks_the_same_as(rows[0].request):
            raise ConflictError("That idempotency key was used for a different request.")
        return sorted(row.id for row in rows)

    def _request(self, call: Submit, depth: int) -> tuple[Request, bytes]:
        """The request as it is shown, and the arguments with their secrets."""
        offering = self._resources.catalogue.get(call.capability)
        options, given = offering.cls.options, call.arguments
        try:
            if call.words:
                given = given | parse_words(options, call.words)
            arguments = resolve_arguments(options, given)
            encoded = encode_data(arguments)
        except InvalidRequestError as error:
            raise InvalidRequestError(f"{offering.name}: {error}") from None
        shown = encode_data(redact(options, arguments)) if offering.secret_options else encoded
        request = Request(offering.lookup, call.target, shown, call.timeout, call.queue_for, depth)
        return request, encoded

    async def _accept(self, caller: Caller, call: Submit, depth: int) -> list[TaskRun]:
        resources, dispatcher = self._resources, self._dispatcher
        offering = resources.catalogue.get(call.capability)
        request, arguments = self._request(call, depth)
        lanes = [dispatcher.lane(member) for member in resources.roster.select(call.target)]
        if call.single and len(lanes) > 1:
            raise InvalidRequestError(
                f"{call.target!r:.120} matches {len(lanes)} agents, but this call takes one."
            )
        if depth > MAX_DEPTH:
            raise LimitError(f"Tasks that start tasks may be nested {MAX_DEPTH} deep at most.")
        for lane in lanes:
            name = lane.member.name
            permissions.require(resources, caller, Action.RUN, offering.name, name, request)
            if len(lane.waiting) + len(lane.held) >= (most := resources.limits.queued_per_agent):
                raise LimitError(f"The queue of {lane.member.name} is full, at {most:,} tasks.")
        resources.disk.claim(len(lanes) * (_ROW_ALLOWANCE + 2 * len(arguments)))

        runs: list[TaskRun] = []
        changes: list[Change] = []
        try:
            for lane in lanes:
                task_id, name = self._ids.next(), lane.member.name
                heading = Heading(
                    task_id, name, offering.name, TaskState.QUEUED, caller.name, time.time()
                )
                runs.append(dispatcher.new_run(lane, offering, heading, request, arguments))
                changes += self._place(caller, runs[-1], call.key)
        except Exception:
            self._withdraw(runs)
            raise
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        resources.database.writer.offer(changes, partial(self._on_verdict, runs, stored))
        await stored
        return runs

    def _place(self, caller: Caller, run: TaskRun, key: str | None) -> list[Change]:
        """Hold the task's place in its lane, and return what stores it."""
        heading, offering, lane = run.heading, run.offering, run.lane
        directory = self._resources.directory
        names = offering.name, offering.cls.name
        if directory.rules and (rule := directory.rule_for(caller, names, lane.member)):
            run.consent = approval.ask_first(run, rule)
            heading.state = TaskState.AWAITING_APPROVAL
        row = {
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
        }
        if (
            offering.launches_as_submitted
            and lane.is_free
            and not (lane.waiting or run.consent or platform_refusal(offering.cls, lane.member))
        ):
            # The launch joins the first commit, and one audit record tells of both.
            lane.active.add(run)
            row |= run.prepare_launch(offering.cls.name, run.arguments, b"", None)
            return [(statements.ADD_TASK, row), run.launch_entry()]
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

    def _on_verdict(
        self, runs: list[TaskRun], stored: asyncio.Future[None], error: ConsortiumError | None
    ) -> None:
        settle(stored, error)
        if error:
            self._withdraw(runs)
            return
        for run in runs:
            run.stored = True
            if run.launch:
                run.send_launch()
                run.start()
            else:
                run.wait_in(run.heading.state)

    def _withdraw(self, runs: list[TaskRun]) -> None:
        for run in runs:
            del self._dispatcher.runs[run.heading.id]
            if run.line:
                run.lane.close_line(run.line)
            run.lane.leave(run)
