"""Columns of text. Every cell is escaped here, and none is cut short unless its caller asks."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeVar

from consortium.client import TaskState
from consortium.support.command_line import notice, print_json, say, styled
from consortium.support.display import printable

MAX_COLUMN = 60
"""A wider cell pushes the rest of its own row along, and not every row."""

T = TypeVar("T")

_STATE_COLOURS = {
    TaskState.SUCCEEDED: "green",
    TaskState.AWAITING_APPROVAL: "cyan",
    TaskState.QUEUED: "cyan",
    TaskState.RUNNING: "cyan",
    TaskState.CANCELLED: "yellow",
}


class Coloured(NamedTuple):
    text: str
    colour: str

    def __str__(self) -> str:
        return styled(printable(self.text), fg=self.colour)


def state_cell(state: TaskState) -> Coloured:
    return Coloured(state.value, _STATE_COLOURS.get(state, "red"))


def print_list(
    records: Sequence[T],
    as_json: bool,
    headers: Sequence[str],
    row: Callable[[T], Sequence[object]],
    *,
    if_empty: str,
) -> None:
    """What a `list` command prints: one JSON object a line, or a table."""
    if as_json:
        for record in records:
            print_json(record)
    elif records:
        say("\n".join(table_lines(headers, map(row, records))))
    else:
        notice(if_empty)


def table_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    """With no `headers`, only the rows. None is an empty cell."""
    body = [[_cell(value) for value in row] for row in ([headers, *rows] if headers else rows)]
    widths = [
        max((width for _, width in column if width <= MAX_COLUMN), default=0)
        for column in zip(*body, strict=True)
    ]
    lines = [
        "  ".join(
            text + " " * (room - width) for (text, width), room in zip(row, widths, strict=True)
        ).rstrip()
        for row in body
    ]
    if headers:
        lines[0] = styled(lines[0], bold=True)
    return lines


def field_lines(fields: Mapping[str, object]) -> list[str]:
    """A name and its value on each line. Those that are None or empty text are left out."""
    return table_lines((), [(f"{k}:", v) for k, v in fields.items() if v not in (None, "")])


def section_lines(sections: Iterable[tuple[str, Sequence[str]]]) -> list[str]:
    """Each title with its lines, which are already escaped, beneath it. Empty ones are left out."""
    lines = []
    for title, body in sections:
        if body:
            lines += [f"{title}:", *(f"  {line}" for line in body)]
    return lines


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."


def local_time(moment: datetime | None) -> str | None:
    return moment.astimezone().strftime("%Y-%m-%d %H:%M:%S") if moment else None


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)):
        if seconds >= size:
            return f"{seconds // size:.0f}{unit} ago"
    return "now"


def _cell(value: object) -> tuple[str, int]:
    """The text to print, and how many columns of a terminal it fills."""
    if isinstance(value, Coloured):
        return str(value), _width(printable(value.text))
    text = "" if value is None else printable(value if isinstance(value, bytes) else str(value))
    return text, _width(text)


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (letter for letter in text if not unicodedata.combining(letter))
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)


def label_list(labels: dict[str, str]) -> str:
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
