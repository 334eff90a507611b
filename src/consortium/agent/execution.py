"""One handler's run, from the policy's verdict to the `End` that the server is told."""

import asyncio
import logging
from pathlib import Path
from typing import Any

from consortium.agent.activity import ActivityLog
from consortium.agent.context import TaskContext
from consortium.agent.line import HandlerLine
from consortium.agent.policy import PolicyDeniedError, PolicyFile
from consortium.agent.registry import HandlerRegistry
from consortium.errors import ConsortiumError, TaskStreamClosedError
from consortium.protocol.data import clean_text, decode_data, describe_error, mask
from consortium.protocol.messages import Ending, Form, Launch, Message
from consortium.support.display import printable

CLOSE_GRACE_SECONDS = 2.0
"""How long a handler may go on after its capability has returned."""
STOP_SECONDS = 15.0
"""How long a cancelled handler may clean up before it is cancelled again."""

_STOPPED = {
    Ending.CANCELLED: "Cancelled.",
    Ending.TIMED_OUT: "Timed out.",
    Ending.INTERRUPTED: "The agent was stopped while the task ran.",
}

log = logging.getLogger("consortium.agent")


class Execution:
    __slots__ = ("_activity", "_context", "_ending", "_launch", "_timer", "line", "task")

    def __init__(self, launch: Launch, line: HandlerLine, activity: ActivityLog) -> None:
        self.line = line
        self.task: asyncio.Task[Any] | None = None
        """Set while the handler runs."""
        self._launch = launch
        self._activity = activity
        self._context: TaskContext | None = None
        self._ending = Ending.FINISHED
        self._timer: asyncio.TimerHandle | None = None

    async def run(self, policy: PolicyFile, handlers: HandlerRegistry, refusal: str | None) -> None:
        """`refusal` is the agent's own reason, if it has one, not to start the handler."""
        launch = self._launch
        arguments: dict[str, Any] | None = None
        ending, text, event = Ending.FINISHED, "", "finished"
        notes: list[str] = []
        try:
            arguments = decode_data(launch.arguments)
            if refusal:
                raise PolicyDeniedError(refusal)
            rules = policy.rules_for(launch.command)
            if (function := handlers.find(launch.command)) is None:
                ending, event = Ending.FAILED, "failed"
                text = (
                    f"No handler named {launch.command!r} is installed on this host. "
                    "Its owner can add one with `consortium-agent start --handlers DIR`."
                )
            elif self._ending is Ending.FINISHED:
                self._context = context = TaskContext(launch, arguments, rules, self.line)
                self._record("started", arguments)
                arguments = None
                self.task = asyncio.current_task()
                if launch.timeout is not None and self._timer is None:
                    self._after(launch.timeout, Ending.TIMED_OUT)
                await function(context)
        except PolicyDeniedError as error:
            ending, text, event = Ending.DENIED, clean_text(str(error)), "denied"
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # It ends only this task.
            notes = getattr(error, "__notes__", [])
            expected = isinstance(error, asyncio.CancelledError | TaskStreamClosedError)
            if not (expected and (self.line.closed or self._ending is not Ending.FINISHED)):
                text, event = self._report(error), "failed"
        self.task = None
        if self._timer:
            self._timer.cancel()
        if self._ending is not Ending.FINISHED and ending is Ending.FINISHED:
            ending, event = self._ending, self._ending.value
            text = mask(" ".join([_STOPPED[ending], *map(str, notes)]), launch.secrets)
            text = clean_text(text[:4000])
        self._record(event, arguments, text)
        self.line.end(ending, text)

    def stop(self, ending: Ending) -> None:
        if self._ending is Ending.FINISHED:
            self._ending = ending
            self._cancel()

    def interrupt(self, handover_folder: Path | None) -> None:
        # A command that was being cancelled, or had timed out, is stopped all the same.
        if handover_folder and self._context and self._ending is Ending.FINISHED:
            self._context.handover_log = handover_folder / f"{self._launch.task_id}.log"
        self.stop(Ending.INTERRUPTED)

    def close(self) -> None:
        """The capability has returned. Neither side's outcome changes by what follows."""
        if self._ending is Ending.FINISHED:
            self._after(CLOSE_GRACE_SECONDS, None)

    def _cancel(self) -> None:
        if self.task:
            self.task.cancel()
            self._after(STOP_SECONDS, None)

    def _after(self, seconds: float, ending: Ending | None) -> None:
        if self._timer:
            self._timer.cancel()
        loop = asyncio.get_running_loop()
        if ending:
            self._timer = loop.call_later(seconds, self.stop, ending)
        else:
            self._timer = loop.call_later(seconds, self._cancel)

    def _report(self, error: BaseException) -> str:
        """Tell the capability, in a last message, what the handler raised."""
        secrets = self._launch.secrets
        plain = isinstance(error, ConsortiumError)
        text: str = mask(clean_text(str(error)[:4000]) if plain else describe_error(error), secrets)
        if not plain:
            import traceback

            trace = mask("".join(traceback.format_exception(error)), secrets)
            log.warning("A handler raised:\n%s", printable(trace, keep_newlines=True))
        self.line.end_stream(text or "the handler failed")
        self.line.push(Message(self.line.number, 0, False, text, b"", None, Form.WHOLE))
        return text

    def _record(self, event: str, arguments: dict[str, Any] | None, text: str = "") -> None:
        launch = self._launch
        self._activity.record(
            event,
            task_id=launch.task_id,
            handler=launch.command,
            user=launch.submitted_by,
            arguments=mask(arguments, launch.secrets),
            message=mask(text, launch.secrets),
        )
