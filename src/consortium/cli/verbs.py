"""What `tasks` and `jobs` share, since they have the same verbs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import Any

import click

from consortium.client import Job, JobState, Task, TaskState
from consortium.errors import ConflictError, ConsortiumError
from consortium.support.command_line import print_json, say
from consortium.support.display import printable
from consortium.support.durations import format_duration


def state_option(states: type[StrEnum]) -> Callable[[Any], Any]:
    return click.option(
        "--state",
        type=click.Choice([state.value for state in states]),
        callback=lambda _, __, value: value and states(value),
        metavar="STATE",
        help="Only those in this state, like running or failed.",
    )


@contextmanager
def waiting_for(subject: str, timeout: float | None) -> Iterator[None]:
    try:
        yield
    except TimeoutError:
        waited = format_duration(timeout or 0)
        raise ConsortiumError(f"{subject} has not ended after {waited}. It goes on.") from None


def print_cancelled(ended: Task | Job, text: str, as_json: bool) -> None:
    """Raises if it ended in another way. `text` is already escaped."""
    if as_json:
        print_json(ended)
    if ended.state not in (TaskState.CANCELLED, JobState.CANCELLED):
        kind = type(ended).__name__
        raise ConflictError(f"{kind} {ended.id} was not cancelled: it ended {ended.state}.")
    if not as_json:
        say(text)


def print_decision(decided: Task | Job, text: str, as_json: bool) -> None:
    if as_json:
        print_json(decided)
    else:
        say(printable(text))
