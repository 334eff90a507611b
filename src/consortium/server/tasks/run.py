"""One unfinished task: its moves between states, each stored before anyone hears of it."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, Protocol

import msgspec

from consortium.framework.agents import Services
from consortium.protocol import records
from consortium.protocol.messages import End, Ending, Launch
from consortium.protocol.states import MOVES, TaskState
from consortium.server.catalogue import Offering
from consortium.server.moved import MovedError
from consortium.server.store import statements
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.artifacts import TaskArtifacts
from consortium.server.tasks.conclusion import conclude
from consortium.server.tasks.lane import Lane
from consortium.server.tasks.line import CapabilityLine
from consortium.server.tasks.operator_input import OperatorInput
from consortium.server.tasks.outcomes import (
    Outcome,
    outcome_of_error,
    outcome_of_result,
    overrule,
    platform_refusal,
)
from consortium.server.tasks.output import TaskOutput
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.runtime import TaskRuntime
from consortium.server.tasks.stored import (
    Checkpoint,
    Consent,
    Heading,
    Request,
    Result,
    StoredTask,
)
from consortium.server.tasks.timeline import Timeline
from consortium.server.watchdog import working_for
from consortium.support.durations import format_duration
from consortium.support.futures import settle
from consortium.support.signals import Signal

_DRAIN_SECONDS = 0.5
"""A stopped task's capability may read what is left, until it pauses for this long."""
_CANCELS_IGNORED = 6

ServicesFactory = Callable[["TaskRun", TaskRuntime], Services]


class OwningJob(Protocol):
    """A job, as its tasks see it."""

    def adopt(self, run: "TaskRun") -> None: ...
    def forget(self, run: "TaskRun") -> None: ...
    def on_ending(self, run: "TaskRun") -> None: ...
    def on_ended(self, task: StoredTask) -> None: ...


class TaskRun:
    stored = recovered = concluding = False
    moved = False
    """It goes on at another node, and this is only what is left of it."""
    launch: Launch | None = None
    line: CapabilityLine | None = None
    stop: Outcome | None = None
    """How the task will end, once the agent confirms that it has stopped."""
    resumed_from: Checkpoint | None = None
    consent: Consent | None = None
    final: StoredTask | None = None
    job: OwningJob | None = None
    gated = False
    """Its job has not released its batch yet."""
    released_at = 0.0
    turn: asyncio.Future[None] | None = None
    """What a capability waits on while its changed message awaits approval."""
    _runtime: TaskRuntime | None = None
    _input: OperatorInput | None = None
    _coroutine: asyncio.Task[None] | None = None
    _timer: asyncio.TimerHandle | None = None
    _executing = False
    _cancels = 0

    def __init__(
        self,
        resources: Resources,
        lane: Lane,
        offering: Offering,
        heading: Heading,
        request: Request,
        arguments: bytes,
        secrets: list[str],
        make_services: ServicesFactory,
        on_final: Callable[["TaskRun"], None],
    ) -> None:
        self.resources = resources
        self.lane = lane
        self.offering = offering
        self.heading = heading
        self.request = request
        self.arguments = arguments
        self.secrets = secrets
        self.make_services = make_services
        self.changed = Signal()
        self.timeline = Timeline(resources, heading.id, secrets, self.changed)
        self.artifacts = TaskArtifacts(resources, heading, self.changed)
        self.output = TaskOutput(heading.id, secrets, self.artifacts, self.changed)
        self._on_final = on_final
        self._ended = Signal()

    @property
    def operator_input(self) -> OperatorInput:
        if self._input is None:
            self._input = OperatorInput(
                self.resources.limits.operator_absence,
                self.resumed_from.inputs if self.resumed_from else 0,
                resumable=self.offering.cls.resumable,
            )
        return self._input

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        assert self._coroutine
        return self._coroutine.get_loop()

    def record(self) -> records.Task:
        if self.final:
            return self.final.record()
        return self._snapshot(Result(progress=self.timeline.progress)).record()

    async def wait(self) -> StoredTask:
        while self.final is None:
            if self.moved:
                raise MovedError
            await self._ended.wait()
        return self.final

    def seal(self, plain: bytes) -> bytes:
        return self.resources.sealer.seal(self.heading.id, plain) if self.secrets else plain

    def unseal(self, stored: bytes) -> bytes:
        return self.resources.sealer.open(self.heading.id, stored) if self.secrets else stored

    # From stored to running.

    def wait_in(self, state: TaskState) -> None:
        """Take the place in the lane that goes with a state before `running`."""
        if self.concluding or self.stop:
            return
        if state is not self.heading.state:
            self.move(state)
        lane = self.lane
        if self.consent and state is TaskState.AWAITING_APPROVAL:
            lane.leave(self)
            lane.held.add(self)
            limit = self.resources.limits.approval_wait
            reason = f"Nobody approved the task within {format_duration(limit)}."
            left = self.consent.since + limit - time.time()
            self._set_timer(left, self.abandon, TaskState.EXPIRED, reason)
            return
        if self.gated:
            lane.held.add(self)
            self._set_timer(None)
            return
        lane.held.discard(self)
        lane.waiting[self] = None
        self.expire_unless_linked_by(None if lane.accepting else lane.grace_until)
        if self.request.depth and lane.accepting:
            self.start()  # Its parent may hold the very slot that it would wait for.
        else:
            lane.advance()

    def open_line(self, number: int) -> CapabilityLine:
        replayable = self.offering.cls.resumable
        self.line = self.lane.open_line(number, self.heading.id, replayable=replayable)
        self.line.on_end = self._on_handler_end
        return self.line

    def start(self) -> None:
        """It is this task's turn."""
        self.lane.waiting.pop(self, None)
        self._set_timer(None)
        if self.launch is None and self.consent is None:
            user, member = self.heading.submitted_by, self.lane.member
            if rule := approval.rule_for(self.resources, user, self.offering, member):
                self.lane.held.add(self)
                approval.ask_late(self, rule, has_input=self._input is not None)
                return
        self.lane.active.add(self)
        if (timeout := self.request.timeout) is not None and self.stop is None:
            spent = max(time.time() - (self.heading.started_at or time.time()), 0)
            self._set_timer(timeout - spent, self.request_stop, TaskState.TIMED_OUT)
        if self.turn:
            settle(self.turn, None)
        else:
            self._spawn(self._live())

    def expire_unless_linked_by(self, deadline: float | None) -> None:
        if deadline is None or not self.stored:
            return self._set_timer(None)
        queue_for = self.request.queue_for
        left = max(
            deadline - asyncio.get_running_loop().time(),
            max(self.consent.since if self.consent else self.heading.created_at, self.released_at)
            + queue_for
            - time.time(),
        )
        return self._set_timer(left, self._expire, deadline)

    def _expire(self, deadline: float) -> None:
        if self.lane.grace_until > deadline:
            return self.expire_unless_linked_by(self.lane.grace_until)
        name = self.heading.agent
        if queue_for := self.request.queue_for:
            reason = f"The agent {name} stayed offline for {format_duration(queue_for)}."
        else:
            reason = f"The agent {name} is offline. To wait for it, use --queue-for."
        return self.abandon(TaskState.EXPIRED, reason)

    # Stopping.

    def request_stop(self, state: TaskState, reason: str = "") -> None:
        """Cancel or time out. A handler that may be running has to confirm it first."""
        if self.stop or self.concluding:
            return
        if state is TaskState.TIMED_OUT:
            reason = f"Timed out after {format_duration(self.request.timeout or 0)}."
        self.stop = Outcome(state, reason or "Cancelled.")
        row = {"where": self.heading.id, "stopping": state.value}
        self.resources.database.writer.write(statements.STOP_TASK, row)
        if (line := self.line) is None:
            self.abandon(state, self.stop.message)
        elif line.inbox.end:
            self._on_handler_end(line.inbox.end)
        else:
            self._set_timer(self.resources.limits.stop_confirmation, self._stop_unconfirmed, line)
            line.request_stop(Ending(state.value))

    def abandon(self, state: TaskState, reason: str) -> None:
        """End without the agent's word."""
        if self.line:
            self.line.end_here(Ending.INTERRUPTED, reason, out_of_reach=True)
        elif self._coroutine is None:
            self.conclude_now(Outcome(state, reason))
        elif not self.concluding:
            self.stop = Outcome(state, reason)
            self.lane.waiting.pop(self, None)
            self._halt(0)

    def suspend(self) -> asyncio.Task[None] | None:
        """The server is going down. Returns the coroutine that it should wait for."""
        self._close_parts()
        if self._coroutine:
            self._coroutine.cancel()
        return self._coroutine

    def let_go(self) -> asyncio.Task[None] | None:
        """`suspend`, on a server that goes on: whoever waits for the task must look elsewhere."""
        self.moved = self.artifacts.closed = True
        for writer in self.artifacts.writers.values():
            self.resources.artifacts.let_go(writer.growing)
        if self.job:
            self.job.forget(self)
        self._ended.notify()
        self.changed.notify()
        return self.suspend()

    @property
    def is_tied(self) -> bool:
        """Whether it would be interrupted if its agent moved to another node."""
        return bool(self.line) and not (self.offering.cls.resumable or self.concluding)

    def _stop_unconfirmed(self, line: CapabilityLine) -> None:
        waited = format_duration(self.resources.limits.stop_confirmation)
        reason = f"The agent did not confirm within {waited} that the task had stopped."
        line.end_here(Ending.INTERRUPTED, reason, out_of_reach=True)

    def _on_handler_end(self, end: End) -> None:
        if self.line and not self.concluding and (self.stop or end.ending is not Ending.FINISHED):
            self._set_timer(_DRAIN_SECONDS, self._halt, self.line.taken)

    def _halt(self, taken_before: int) -> None:
        taken = self.line.taken if self.line else 0
        self._set_timer(_DRAIN_SECONDS, self._halt, taken)
        stalled = taken == taken_before and not self.artifacts.storing
        if self._executing and self._coroutine and stalled:
            self._cancels += 1
            self._coroutine.cancel()
            if self._cancels > _CANCELS_IGNORED:
                ignored = Outcome(TaskState.ERRORED, "The capability ignored its cancellation.")
                self.conclude_now(overrule(ignored, self.line, self.stop, halted=True))

    # Running, and ending.

    async def _live(self) -> None:
        working_for.set(self.heading)
        self._executing = True
        try:
            outcome = await self._execute()
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # It ends only this task.
            outcome = outcome_of_error(error, launched=self.launch is not None)
        self._executing = False
        if self.concluding:
            return
        if line := self.line:
            # The outcome stands only if the agent got all that was sent, and stopped if told to.
            while line.inbox.end is None and (self.stop or not line.delivered):
                if line.take() is None:
                    await line.changed.wait()
        self._close_parts()
        await conclude(self, overrule(outcome, line, self.stop, halted=self._cancels > 0))

    async def _execute(self) -> Outcome:
        cls = self.offering.cls
        if self.launch is None and (outcome := self.stop or self.refusal()):
            return outcome
        # In two steps, so that an author's `__init__` can already use `self.agent` and the like.
        capability = cls.__new__(cls)
        capability._task_runtime = self._runtime = runtime = TaskRuntime(self, self.resumed_from)
        cls.__init__(capability)
        if self.launch is None:
            result = await capability.execute(runtime.launch_message())
        else:
            capability.task_launch_message = runtime.launch_message()
            result = await capability.on_execute()
        return await outcome_of_result(result, self.artifacts)

    def refusal(self) -> Outcome | None:
        reason = permissions.lapsed(self.resources, self.heading, self.request)
        reason = reason or platform_refusal(self.offering.cls, self.lane.member)
        return Outcome(TaskState.DENIED, reason) if reason else None

    def conclude_now(self, outcome: Outcome) -> None:
        if not self.concluding:
            self._close_parts()
            self.lane.waiting.pop(self, None)
            self._spawn(conclude(self, outcome))

    def on_ended(self, state: TaskState, finished_at: float, result: Result) -> None:
        self.move(state)
        self.heading.finished_at = finished_at
        self.final = self._snapshot(result)
        self._ended.notify()
        if self.line:
            self.lane.close_line(self.line)
            self.line.on_end = None
        self._on_final(self)
        if self.job:
            self.job.on_ended(self.final)
        self._runtime = None
        self.lane.leave(self)

    def _close_parts(self) -> None:
        self.concluding = self.timeline.closed = True
        self._set_timer(None)
        if self._input:
            self._input.close()
        if self._runtime and self._runtime.checkpointer:
            self._runtime.checkpointer.cancel()

    def _snapshot(self, result: Result) -> StoredTask:
        heading, events = msgspec.structs.replace(self.heading), list(self.timeline.events)
        return StoredTask(
            heading, self.request, result, events, self.artifacts.records(), self.consent
        )

    def move(self, state: TaskState) -> None:
        assert state in MOVES[self.heading.state], f"{self.heading.state} cannot become {state}"
        self.heading.state = state
        self.changed.notify()

    def _spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        self._coroutine = asyncio.create_task(coroutine, name=self.offering.name)

    def _set_timer(
        self, seconds: float | None, callback: Callable[..., None] | None = None, *arguments: object
    ) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if seconds is not None and callback:
            loop = asyncio.get_running_loop()
            self._timer = loop.call_later(max(seconds, 0), callback, *arguments)
