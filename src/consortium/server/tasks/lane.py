"""One agent's tasks: those that wait for it, those that run, and the link that carries them."""

import asyncio
from collections import OrderedDict
from typing import Protocol

from consortium.link.socket import MessageSocket
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import MIB
from consortium.protocol.messages import Close, Ending, Hello, Launch, OpenTask
from consortium.protocol.states import TaskState
from consortium.server.fleet.roster import Member
from consortium.server.store import statements
from consortium.server.tasks.homecoming import Homecoming
from consortium.server.tasks.line import CapabilityLine
from consortium.server.tasks.resources import Resources
from consortium.support.durations import format_duration

LINK_WINDOWS = 8 * MIB
"""The most that one agent's windows grow by together, which bounds that agent's memory too."""

REVOKED_BEFORE_START = "The agent was revoked before the task started."
_RESTARTED = "The agent restarted while the task ran, so its outcome is unknown."
_OUTPUT_GONE = "The agent no longer has output that the server needs, so the outcome is unknown."
_RESTORED = "The server was restored from a backup, so the task's outcome is unknown."


class LaneRun(Protocol):
    """A `TaskRun`, as its lane sees it."""

    stored: bool
    recovered: bool

    @property
    def is_tied(self) -> bool: ...
    def start(self) -> None: ...
    def expire_unless_linked_by(self, deadline: float | None) -> None: ...
    def abandon(self, state: TaskState, reason: str) -> None: ...


class Lane:
    def __init__(self, resources: Resources, member: Member, homecoming: Homecoming) -> None:
        self.member = member
        self.link: MessageSocket | None = None
        self.accepting = False
        self.waiting: OrderedDict[LaneRun, None] = OrderedDict()
        self.held: set[LaneRun] = set()
        """Those that wait for something other than the agent, such as an approval."""
        self.active: set[LaneRun] = set()
        self.lines: dict[int, CapabilityLine] = {}
        self.task_ids: set[str] = set()
        self.called_away_at: float | None = None
        """When another node first asked for the agent, since its last link here."""
        self._homecoming = homecoming
        self._expected_by = 0.0
        self._resources = resources
        self._pool = WindowPool(LINK_WINDOWS, resources.windows)
        self._absence: asyncio.TimerHandle | None = None

    @property
    def is_free(self) -> bool:
        return self.accepting and len(self.active) < self._resources.limits.running_per_agent

    @property
    def grace_until(self) -> float:
        """On the loop's clock: till then a task waits for the agent without being asked to."""
        return max(self._expected_by, self._homecoming.awaits_until(self.member))

    @property
    def is_expected(self) -> bool:
        return self.accepting or self.grace_until > asyncio.get_running_loop().time()

    @property
    def is_tied(self) -> bool:
        return any(run.is_tied for run in self.active)

    def expect_within(self, seconds: float) -> None:
        deadline = asyncio.get_running_loop().time() + seconds
        self._expected_by = max(self._expected_by, deadline)

    def advance(self) -> None:
        """Start the tasks whose turn it is, in the order they were submitted."""
        while self.waiting and self.is_free and (first := next(iter(self.waiting))).stored:
            first.start()

    def leave(self, run: LaneRun) -> None:
        self.waiting.pop(run, None)
        self.held.discard(run)
        self.active.discard(run)
        self.advance()

    def next_number(self) -> int:
        self._count_launch(self.member.last_launch + 1)
        return self.member.last_launch

    def open_line(self, number: int, task_id: str, *, replayable: bool) -> CapabilityLine:
        line = CapabilityLine(self._resources, self._pool, number, task_id, replayable=replayable)
        self.lines[number] = line
        if self.link is None:
            self._time_absence()
        return line

    def send_launch(self, line: CapabilityLine, launch: Launch) -> None:
        """Call in the order of the numbers, as each is stored."""
        line.launch = launch
        if self.link and line.inbox.end is None:
            line.start(self.link)

    def close_line(self, line: CapabilityLine) -> None:
        del self.lines[line.number]
        line.detach()
        line.release()
        if self.link and not line.out_of_reach:
            running = line.inbox.end is None
            (self.link.send if running else self.link.send_eventually)(Close(line.number))

    def connect(self, link: MessageSocket, hello: Hello) -> list[OpenTask]:
        """Bring every line into step with the agent. Returns the tasks that only the agent has."""
        self.link = link
        self._homecoming.arrive(self.member)
        self.stop_clocks()
        if hello.mark > self.member.last_launch:
            self.member.last_launch = hello.mark
            # Stored after the ends below, or a crash between the two would run those tasks again.
            writer = self._resources.database.writer
            writer.after_commit(lambda: self._count_launch(self.member.last_launch))
            for run in [*self.held, *self.waiting, *self.active]:
                if run.recovered:
                    run.abandon(TaskState.INTERRUPTED, _RESTORED)
        theirs = {(task.input.number, task.task_id): task for task in hello.tasks}
        for number, line in sorted(self.lines.items()):
            task = theirs.pop((number, line.task_id), None)
            if line.inbox.end is None:
                self._reconcile(line, task, link, hello)
        self.set_accepting(hello.status.accepting)
        return list(theirs.values())

    def stop_clocks(self) -> None:
        """The agent is back, or is no longer this server's to wait for."""
        if self._absence:
            self._absence.cancel()
        self._absence = self.called_away_at = None

    def disconnect(self) -> None:
        self.link = None
        for line in self.lines.values():
            line.detach()
        self.set_accepting(False)
        if self.lines:
            self._time_absence()

    def set_accepting(self, accepting: bool) -> None:
        if self.accepting and not accepting:
            self._expected_by = 0
            self.expect_within(self._resources.limits.drop_grace)
        self.accepting = accepting
        for run in list(self.waiting):
            run.expire_unless_linked_by(None if accepting else self.grace_until)
        self.advance()

    def dismiss(self) -> None:
        """The agent is revoked: it will never be heard again."""
        if self.link:
            self.link.close()
        for run in [*self.held, *self.waiting]:
            run.abandon(TaskState.EXPIRED, REVOKED_BEFORE_START)
        for run in list(self.active):
            run.abandon(TaskState.INTERRUPTED, "The agent was revoked while the task ran.")
        for line in list(self.lines.values()):
            line.end_here(Ending.INTERRUPTED, "The agent was revoked.")

    def _reconcile(
        self, line: CapabilityLine, task: OpenTask | None, link: MessageSocket, hello: Hello
    ) -> None:
        if task and task.forgotten > line.inbox.received:
            line.end_here(Ending.INTERRUPTED, _OUTPUT_GONE, out_of_reach=True)
        elif task:
            line.confirmed = True
            # An agent that restarted has forgotten its input, and needs no more.
            restarted = task.input.received < line.outbox.acked
            line.attach(link, line.as_acknowledged() if restarted else task.input)
            if line.stop:
                line.request_stop(line.stop)
        elif line.confirmed or line.number <= hello.mark:
            line.end_here(Ending.INTERRUPTED, _RESTARTED)
        elif line.number <= self.member.report.launches_before:
            # A copy of the agent's folder would also say that it never saw the launch.
            line.end_here(Ending.INTERRUPTED, _RESTARTED)
        elif line.stop:
            line.end_here(line.stop, "")
        elif line.launch:
            line.start(link)

    def _count_launch(self, number: int) -> None:
        member = self.member
        member.last_launch = number
        row = {"where": member.id, "last_launch": number}
        self._resources.database.writer.write(statements.COUNT_LAUNCH, row, replaces=member.id)

    def _time_absence(self) -> None:
        if self._absence is None:
            limit = self._resources.limits.absence
            self._absence = asyncio.get_running_loop().call_later(limit, self._give_up)

    def _give_up(self) -> None:
        self._absence = None
        away = format_duration(self._resources.limits.absence)
        reason = f"The agent has been away for {away}, so the task's outcome is unknown."
        for line in list(self.lines.values()):
            line.end_here(Ending.INTERRUPTED, reason, out_of_reach=True)
