"""Turns whatever comes of a capability's code into a final state."""

import asyncio
import logging
import traceback
from collections.abc import Sequence

from msgspec import Struct

from consortium.errors import ConsortiumError
from consortium.framework.agents import (
    AgentCapabilityLaunchError,
    BaseAgentCapability,
    Failure,
    Success,
    SupportedOS,
)
from consortium.framework.signal_exceptions import CapabilityAuthorError
from consortium.protocol.data import (
    DataError,
    clean_text,
    decode_data,
    describe_error,
    encode_data,
    mask,
)
from consortium.protocol.messages import Ending
from consortium.protocol.states import TaskState
from consortium.server.fleet.roster import Member
from consortium.server.tasks.artifacts import TaskArtifacts
from consortium.server.tasks.line import CapabilityLine

_MAX_TRACEBACK = 32_768
_REFUSALS = (Ending.DENIED, Ending.FAILED)

log = logging.getLogger("consortium.tasks")


class Outcome(Struct):
    state: TaskState
    message: str = ""
    data: bytes = b""
    traceback: str | None = None

    def masked(self, secrets: Sequence[str]) -> "Outcome":
        message, data, trace = mask([self.message, decode_data(self.data), self.traceback], secrets)
        try:
            return Outcome(self.state, message, encode_data(data), trace)
        except DataError as error:
            return Outcome(TaskState.ERRORED, f"With its secrets masked, the result's {error}")


def platform_refusal(cls: type[BaseAgentCapability], member: Member) -> str | None:
    report, oses = member.report, cls.supported_oses
    if SupportedOS.ANY not in oses and report.os not in oses:
        return f"{cls.name} supports {', '.join(sorted(oses))}, but {member.name} runs {report.os}."
    if cls.requires_admin and not report.is_admin:
        return f"{cls.name} requires admin rights, which the agent on {member.name} does not have."
    return None


async def outcome_of_result(result: object, artifacts: TaskArtifacts) -> Outcome:
    if result is None:
        return Outcome(TaskState.SUCCEEDED)
    if not isinstance(result, Success | Failure):
        raise CapabilityAuthorError(
            f"on_execute must return Success, Failure or None, not {type(result).__name__}"
        )
    state = TaskState.SUCCEEDED if isinstance(result, Success) else TaskState.FAILED
    outcome = Outcome(state, clean_text(result.message), encode_data(result.data))
    if (wrapped := result.task_output_message) and wrapped.payload and not wrapped.payload.is_spent:
        await artifacts.store("payload", wrapped.payload)
    return outcome


def outcome_of_error(error: BaseException, *, launched: bool) -> Outcome:
    if isinstance(error, AgentCapabilityLaunchError) and not launched:
        return Outcome(TaskState.DENIED, clean_text(str(error)[:4000]))
    trace = clean_text("".join(traceback.format_exception(error))[-_MAX_TRACEBACK:])
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, asyncio.CancelledError):
        message = "The capability was cancelled by its own code."
    elif type(error) is ConsortiumError:
        message = clean_text(str(error)[:4000])
    else:
        message = describe_error(error)
    return Outcome(TaskState.ERRORED, message, traceback=trace)


def overrule(
    outcome: Outcome, line: CapabilityLine | None, stop: Outcome | None, *, halted: bool
) -> Outcome:
    """A capability's own outcome stands, unless the task was stopped before it could be had."""
    end = line.inbox.end if line else None
    if line is None or end is None or end.ending is Ending.FINISHED:
        return stop if stop and (halted or line is None) else outcome
    nothing_ran = not line.confirmed or (end.ending in _REFUSALS and end.seq == 1)
    input_lost = outcome.state is TaskState.SUCCEEDED and not line.delivered
    if not (stop or halted or line.halted or nothing_ran or input_lost):
        return outcome
    state = TaskState(end.ending.value)
    return stop if stop and stop.state is state else Outcome(state, end.text)
