"""Accepting tasks. One is on disk before its submitter hears of it."""

import asyncio
import time
from functools import partial

from sqlalchemy import select

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, LimitError
from consortium.framework.options import parse_words, redact, resolve_arguments
from consortium.protocol.calls import Submit
from consortium.protocol.data import encode_data
from consortium.protocol.states import TaskState
from consortium.server.access.tokens import Caller
from consortium.server.store import schema, statements
from consortium.server.store.writer import Change, settle
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.outcomes import platform_refusal
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import Heading, Request, pack
from consortium.support.ids import IdSource

MAX_DEPTH = 8
"""Of tasks that start tasks."""

_QUEUED = {"state": TaskState.QUEUED.value, "started_at": None, "number": None, "launch": None}
_ROW_ALLOWANCE = 1024


class Submissions:
    def __init__(self, dispatcher: Dispatcher, last_id: str | None) -> None:
        self._dispatcher = dispatcher
        self._resources = dispatcher.resources
        self._ids = IdSource(last_id)
        self._looking_up: dict[tuple[str, str], asyncio.Event] = {}

    async def submit(
        self, caller: Caller, call: Submit, depth: int = 0
    ) -> list[TaskRun] | list[str]:
        """The new tasks; or, if the call's key has been seen, the ids of those it made then."""
        if call.key is None or call.first_try:
            return await self._accept(caller, call, depth)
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
            if len(lane.waiting) >= (most := resources.limits.queued_per_agent):
                raise LimitError(f"The queue of {lane.member.name} is full, at {most:,} tasks.")
        resources.disk.claim(len(lanes) * (_ROW_ALLOWANCE + 2 * len(arguments)))

        now, packed = time.time(), pack(request)
        runs: list[TaskRun] = []
        changes: list[Change] = []
        for lane in lanes:
            member = lane.member
            heading = Heading(
                self._ids.next(), member.name, offering.name, TaskState.QUEUED, caller.name, now
            )
            run = dispatcher.new_run(lane, offering, heading, request, arguments)
            row = {
                "id": heading.id,
                "agent_id": member.id,
                "agent": member.name,
                "capability": offering.name,
                "submitted_by": caller.name,
                "key": call.key,
                "created_at": now,
                "request": packed,
                "sealed_arguments": run.seal(arguments) if run.secrets else None,
            }
            if (
                offering.launches_as_submitted
                and lane.is_free
                and not lane.waiting
                and not platform_refusal(offering.cls, member)
            ):
                # The launch joins the first commit.
                lane.active.add(run)
                row |= run.prepare_launch(offering.cls.name, arguments, b"", None)
            else:
                lane.waiting[run] = None
                row |= _QUEUED
            runs.append(run)
            changes.append((statements.ADD_TASK, row))
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        resources.database.writer.offer(changes, partial(self._on_verdict, runs, stored))
        await stored
        return runs

    def _on_verdict(
        self, runs: list[TaskRun], stored: asyncio.Future[None], error: ConsortiumError | None
    ) -> None:
        for run in runs:
            lane = run.lane
            if error:
                del self._dispatcher.runs[run.heading.id]
                if run.line:
                    lane.close_line(run.line)
                lane.leave(run)
                continue
            run.stored = True
            if run.launch:
                run.send_launch()
                run.start()
            elif run.request.depth and lane.accepting:
                run.start()  # Its parent may hold the very slot that it would wait for.
            elif lane.accepting:
                lane.advance()
            else:
                run.expire_unless_linked_by(lane.grace_until)
        settle(stored, error)
