"""Tasks, their events and their data, as escaped lines of text."""

from collections.abc import Mapping, Sequence
from typing import Any

from consortium.cli.tables import Coloured, state_cell, table_lines
from consortium.client import Artifact, Event, EventType, Progress, Task, TaskState, TaskSummary
from consortium.support.command_line import print_json, say
from consortium.support.display import format_size, inline, printable, table_columns
from consortium.support.durations import format_duration

_EVENT_COLOURS = {
    EventType.SUCCESS: "green",
    EventType.WARNING: "yellow",
    EventType.FAILURE: "red",
    EventType.ERROR: "red",
}


def print_detached(tasks: Sequence[Task], as_json: bool) -> int:
    """What `--detach` prints. Returns the exit code: 1 if a task has already ended badly."""
    if as_json:
        for task in tasks:
            print_json(task)
    else:
        rows = [(task.id, task.agent, state_cell(task.state), task.message) for task in tasks]
        say("\n".join(table_lines((), rows)))
    return int(any(t.state.is_final and t.state is not TaskState.SUCCEEDED for t in tasks))


def outcome_lines(task: Task) -> list[str]:
    """How a task ended, how long it took, and where to look if its code broke."""
    line = str(state_cell(task.state))
    if took := time_taken(task):
        line += f" in {took}" if task.state is TaskState.SUCCEEDED else f" after {took}"
    if task.message:
        line += f": {printable(task.message, keep_newlines=True).rstrip()}"
    lines = line.split("\n")
    if task.traceback:
        lines.append(f"For the traceback: consortium tasks show {printable(task.id)}")
    return lines


def tally(counts: Mapping[TaskState, int]) -> str:
    """Like `3 tasks: 2 succeeded, 1 failed`."""
    parts = [f"{counts[state]} {state_cell(state)}" for state in TaskState if counts.get(state)]
    total = sum(counts.values())
    return f"{total} task{'s' * (total != 1)}: {', '.join(parts)}"


def time_taken(task: TaskSummary) -> str | None:
    if task.started_at and task.finished_at:
        return format_duration((task.finished_at - task.started_at).total_seconds())
    return None


def progress_text(progress: Progress) -> str:
    percent = "" if progress.percent_complete is None else f"{progress.percent_complete:.0f}% "
    return printable(percent + progress.message).rstrip()


def event_line(event: Event, *, brief: bool = False) -> str:
    """`brief` leaves out the data of an event that has a message."""
    kind = Coloured(f"{event.type.lower()}:", _EVENT_COLOURS.get(event.type, "blue"))
    shown = {} if brief and event.message else event.data
    data = " ".join(f"{name}={inline(value)}" for name, value in shown.items())
    return f"{kind} {printable('  '.join(filter(None, (event.message, data))))}".rstrip()


def artifact_line(artifact: Artifact) -> str:
    size = format_size(artifact.size) + ("" if artifact.complete else ", incomplete")
    return printable(f"{artifact.name} ({size}): consortium artifacts get {artifact.id}")


def data_lines(data: Mapping[str, Any]) -> list[str]:
    """An outline: a dict is indented under its name, and a list of dicts is a table."""
    blocks = {printable(name): (_block(value), value) for name, value in data.items()}
    width = max((len(name) for name, (block, _) in blocks.items() if not block), default=0) + 1
    lines = []
    for name, (block, value) in blocks.items():
        if block:
            lines += [f"{name}:", *(f"  {line}" for line in block)]
        else:
            lines.append(f"{name + ':':<{width}} {printable(inline(value))}".rstrip())
    return lines


def _block(value: object) -> list[str]:
    """The lines of a value that needs its own; none for one that fits beside its name."""
    match value:
        case dict():
            return data_lines(value)
        case str() | bytes():
            text = printable(value, keep_newlines=True)
            return text.removesuffix("\n").split("\n") if "\n" in text else []
        case list() if columns := table_columns(value):
            rows = ([inline(item.get(name, "")) for name in columns] for item in value)
            return table_lines(columns, rows)
    if isinstance(value, list):
        return [f"- {printable(inline(item))}" for item in value]
    return []
