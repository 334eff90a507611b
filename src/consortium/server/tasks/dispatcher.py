"""Every unfinished task, and every agent's lane."""

import asyncio
import logging
from collections import Counter
from collections.abc import Coroutine, Sequence
from typing import Any

from sqlalchemy import select

from consortium.errors import ProtocolError
from consortium.link.socket import MessageSocket
from consortium.protocol.data import decode_data
from consortium.protocol.messages import Close, Hello, OpenTask
from consortium.protocol.states import TaskState
from consortium.server.catalogue import Offering
from consortium.server.fleet.roster import Member
from consortium.server.store import schema
from consortium.server.tasks.homecoming import Homecoming
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.late import collect_late, open_late_line
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.run import OwningJob, ServicesFactory, TaskRun
from consortium.server.tasks.stored import Heading, Request

_SUSPEND_SECONDS = 2.0
_IDS_IN_A_QUERY = 500

log = logging.getLogger("consortium.tasks")


class Dispatcher:
    def __init__(self, resources: Resources, make_services: ServicesFactory) -> None:
        self.resources = resources
        self.runs: dict[str, TaskRun] = {}
        self.jobs: dict[str, OwningJob] = {}
        self.lanes: dict[str, Lane] = {}
        self.ended: Counter[TaskState] = Counter()
        self.task_seconds = 0.0
        self._make_services = make_services
        self._homecoming = Homecoming(resources.limits.restart_grace)
        self._chores: set[asyncio.Task[None]] = set()

    def lane(self, member: Member) -> Lane:
        if (lane := self.lanes.get(member.id)) is None:
            lane = self.lanes[member.id] = Lane(self.resources, member, self._homecoming)
        return lane

    def new_run(
        self, lane: Lane, offering: Offering, heading: Heading, request: Request, arguments: bytes
    ) -> TaskRun:
        secrets = _secrets(offering, arguments) if offering.secret_options else []
        self.runs[heading.id] = run = TaskRun(
            self.resources,
            lane,
            offering,
            heading,
            request,
            arguments,
            secrets,
            self._make_services,
            self._on_final,
        )
        lane.task_ids.add(heading.id)
        return run

    def forget(self, run: TaskRun) -> None:
        del self.runs[run.heading.id]
        run.lane.task_ids.remove(run.heading.id)

    def let_go(self, run: TaskRun) -> Coroutine[Any, Any, None]:
        """Stop running a task, for another node to take it up. Await the result first."""
        coroutine, lane, line = run.let_go(), run.lane, run.line
        self.forget(run)
        lane.leave(run)
        if line:
            del lane.lines[line.number]

        async def until_quiet() -> None:
            if line:
                await line.let_go()
            if coroutine:
                await asyncio.wait([coroutine], timeout=_SUSPEND_SECONDS)

        return until_quiet()

    def connect(self, lane: Lane, link: MessageSocket, hello: Hello) -> None:
        if strays := lane.connect(link, hello):
            self.chore(self._adopt(lane, link, strays))

    def dismiss(self, member: Member) -> None:
        self.resources.roster.remove(member)
        if lane := self.lanes.pop(member.id, None):
            lane.dismiss()

    def chore(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """Run in the background, until the server stops."""
        task = asyncio.create_task(coroutine)
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

    async def suspend(self) -> None:
        coroutines = [coroutine for run in self.runs.values() if (coroutine := run.suspend())]
        for lane in self.lanes.values():
            lane.stop_clocks()
        for chore in self._chores:
            chore.cancel()
        if pending := [*coroutines, *self._chores]:
            await asyncio.wait(pending, timeout=_SUSPEND_SECONDS)

    def _on_final(self, run: TaskRun) -> None:
        heading = run.heading
        self.forget(run)
        self.ended[heading.state] += 1
        self.task_seconds += max(0, (heading.finished_at or 0) - heading.created_at)
        if run.line and run.line.out_of_reach and run.lane.link:
            # The agent still has the task. Its next hello says from where its output goes on.
            run.lane.link.close()

    async def _adopt(self, lane: Lane, link: MessageSocket, strays: Sequence[OpenTask]) -> None:
        """The agent has tasks that have ended here: take their late output, or let it forget."""
        tasks = schema.tasks.c
        for start in range(0, len(strays), _IDS_IN_A_QUERY):
            some = strays[start : start + _IDS_IN_A_QUERY]
            query = select(tasks.id, tasks.agent_id, tasks.number, tasks.late_from, tasks.stopping)
            query = query.where(
                tasks.id.in_([task.task_id for task in some]), tasks.late_from.is_not(None)
            )
            rows = await self.resources.database.rows(query)
            late = {(row.agent_id, row.number, row.id): row for row in rows}
            for task in some:
                number = task.input.number
                if lane.link is not link:
                    return
                if number in lane.lines:
                    continue
                if not (row := late.get((lane.member.id, number, task.task_id))):
                    link.send(Close(number))
                    continue
                await self.resources.spills.fetch(task.task_id)
                if lane.link is not link:
                    return
                try:
                    line = open_late_line(lane, task, row.late_from, row.stopping)
                except ProtocolError as error:
                    lane.close_line(lane.lines[number])
                    link.close(str(error))
                else:
                    self.chore(collect_late(self.resources, lane, line))


def _secrets(offering: Offering, arguments: bytes) -> list[str]:
    """The texts to mask, longest first so that one within another leaves nothing showing."""
    given = decode_data(arguments)
    found: set[str] = set()
    for value in (given[name] for name in offering.secret_options if name in given):
        members = value.values() if isinstance(value, dict) else value
        for member in members if isinstance(value, dict | list) else [value]:
            # As written, and as a traceback would quote it.
            found |= {str(member), repr(str(member))[1:-1]}
    return sorted(found - {""}, key=len, reverse=True)
