"""The agent's tasks: which are open, and what each message from the server does to them."""

import asyncio
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from consortium.agent.activity import ActivityLog
from consortium.agent.execution import Execution
from consortium.agent.journal import Journal
from consortium.agent.line import HandlerLine
from consortium.agent.policy import PolicyFile
from consortium.agent.registry import HandlerRegistry
from consortium.errors import ProtocolError
from consortium.link.socket import MessageSocket
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import MIB
from consortium.protocol.messages import (
    Cancel,
    Close,
    Ending,
    EndOfInput,
    Flow,
    Launch,
    Message,
    Piece,
)
from consortium.support.ids import ID_PATTERN
from consortium.support.signals import Signal
from consortium.support.system.memory import return_freed_memory

MAX_HANDLERS = 2048
"""The host's own bound, well above what the server starts at once."""
WINDOW_POOL = 16 * MIB
SETTLE_SECONDS = 0.05
"""A result that the server has not confirmed by then goes to the spool. Most never need to."""

_TASK_ID = re.compile(ID_PATTERN)


class Runtime:
    def __init__(self, folder: Path, handlers: HandlerRegistry, journal: Journal) -> None:
        self.policy = PolicyFile(folder)
        self.journal = journal
        self.lines: dict[int, HandlerLine] = {}
        self.executions: dict[int, Execution] = {}
        self.socket: MessageSocket | None = None
        self.changed = Signal()
        """Notified when the last handler ends, and when the last line closes."""
        self._handlers = handlers
        self._activity = ActivityLog(folder)
        self._loop = asyncio.get_running_loop()
        self._pool = WindowPool(WINDOW_POOL)
        self._coroutines: dict[int, asyncio.Task[None]] = {}
        self._owe_flow: set[HandlerLine] = set()
        self._unsettled: list[int] = []
        self._flows_due = self._settle_due = self._moved_bulk = False
        self.dispatch: dict[type, Callable[[Any], None]] = {
            Launch: self._on_launch,
            Message: self._on_item,
            Piece: self._on_item,
            Flow: self._on_flow,
            Cancel: self._on_cancel,
            EndOfInput: self._on_end_of_input,
            Close: self._on_close,
        }
        for number, task_id in list(journal.spooled_tasks()):
            self.lines[number] = line = HandlerLine(number, task_id, journal, self._pool)
            line.recover()

    def link_lost(self) -> None:
        self.socket = None
        for line in self.lines.values():
            line.detach()
        self.changed.notify()

    def interrupt_all(self, handover_folder: Path | None) -> None:
        for execution in self.executions.values():
            execution.interrupt(handover_folder)

    def close(self) -> None:
        self.link_lost()
        self._activity.close()

    def _on_launch(self, launch: Launch) -> None:
        if launch.number <= self.journal.mark:
            return
        if not _TASK_ID.fullmatch(launch.task_id):
            raise ProtocolError("a message is malformed: a task's id is not a UUID")
        line = HandlerLine(launch.number, launch.task_id, self.journal, self._pool)
        line.socket = self.socket
        self.lines[launch.number] = line
        self.executions[launch.number] = execution = Execution(launch, line, self._activity)
        self.journal.take(launch.number, partial(self._start, execution))

    def _start(self, execution: Execution, journal_error: Exception | None) -> None:
        refusal = None
        if journal_error:
            refusal = f"The agent cannot write its journal, so it starts nothing: {journal_error}"
        elif len(self._coroutines) >= MAX_HANDLERS:
            refusal = f"The agent is at its limit of {MAX_HANDLERS} running handlers."
        line = execution.line
        self._coroutines[line.number] = self._loop.create_task(self._run(execution, refusal))
        # Tells the server that the handler started, if its first step does not.
        self._send_flow_soon(line)

    async def _run(self, execution: Execution, refusal: str | None) -> None:
        line = execution.line
        try:
            await execution.run(self.policy, self._handlers, refusal)
        finally:
            del self.executions[line.number], self._coroutines[line.number]
            self._moved_bulk |= line.moved_bulk
            line.release()
            self._unsettled.append(line.number)
            self._settle_soon()
            if not self.executions:
                self.changed.notify()

    def _on_item(self, item: Message | Piece) -> None:
        if (line := self.lines.get(item.number)) and not line.ended:
            line.on_item(item)
            if item.number in self._coroutines:
                self._send_flow_soon(line)

    def _on_flow(self, flow: Flow) -> None:
        if line := self.lines.get(flow.number):
            if line.socket is None and self.socket:
                line.attach(self.socket, flow)
            else:
                line.on_flow(flow)

    def _on_cancel(self, cancel: Cancel) -> None:
        if cancel.ending not in (Ending.CANCELLED, Ending.TIMED_OUT):
            raise ProtocolError(
                f"a message is malformed: a task cannot be stopped as {cancel.ending}"
            )
        if execution := self.executions.get(cancel.number):
            execution.stop(cancel.ending)

    def _on_end_of_input(self, message: EndOfInput) -> None:
        if line := self.lines.get(message.number):
            line.input_ended = True
            line.changed.notify()

    def _on_close(self, close: Close) -> None:
        if line := self.lines.pop(close.number, None):
            line.close()
            if execution := self.executions.get(close.number):
                execution.close()
            if not self.lines:
                self.changed.notify()

    def _send_flow_soon(self, line: HandlerLine) -> None:
        self._owe_flow.add(line)
        if not self._flows_due:
            self._flows_due = True
            self._loop.call_soon(self._loop.call_soon, self._send_flows)

    def _send_flows(self) -> None:
        self._flows_due = False
        for line in self._owe_flow:
            if not line.ended:
                line.send_flow()
        self._owe_flow.clear()
        # A handler that is still running shows in the owner's log at once.
        if self.executions:
            self._activity.flush()

    def _settle_soon(self) -> None:
        if not self._settle_due:
            self._settle_due = True
            self._loop.call_later(SETTLE_SECONDS, self._settle, [])

    def _settle(self, overdue: list[int]) -> None:
        self._activity.flush()
        for number in overdue:
            if line := self.lines.get(number):
                line.backlog.persist()
        waiting = [number for number in self._unsettled if number in self.lines]
        self._unsettled.clear()
        self._settle_due = bool(waiting)
        if waiting:
            self._loop.call_later(SETTLE_SECONDS, self._settle, waiting)
        elif self._moved_bulk and not self.executions:
            self._moved_bulk = False
            return_freed_memory()
