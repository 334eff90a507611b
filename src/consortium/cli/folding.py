"""A job's results with the identical ones folded together, so that the odd hosts stand out."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from consortium.cli.results import data_lines
from consortium.cli.tables import state_cell
from consortium.client import Task, TaskState
from consortium.support.display import printable

NAMES_SHOWN = 8
GROUPS_SHOWN = 8
"""Of those that succeeded, and again of those that did not."""
_LINES_SHOWN = 3
_LINE_LENGTH = 160
_STREAMS = ("stdout", "stderr")


@dataclass
class _Group:
    state: TaskState
    sample: list[str]
    agents: list[str] = field(default_factory=list)


class Folds:
    """Keeps a digest and a few lines of each different result, and no task."""

    def __init__(self) -> None:
        self._groups: dict[bytes, _Group] = {}

    def add(self, task: Task) -> None:
        message = task.message
        if task.agent in message:
            # So that "web1 is offline" and "web2 is offline" are one result.
            pieces = re.split(r"([\w.-]*[\w-])", message)
            message = "".join("HOST" if piece == task.agent else piece for piece in pieces)
        result = task.state, message, task.data, [each.digest for each in task.artifacts]
        key = hashlib.sha256(msgspec.msgpack.encode(result)).digest()
        if key not in self._groups:
            self._groups[key] = _Group(task.state, _sample(message, task.data))
        self._groups[key].agents.append(task.agent)

    def lines(self) -> list[str]:
        """The commonest first and failures last, where a terminal leaves them in sight."""
        by_size = sorted(self._groups.values(), key=lambda g: (-len(g.agents), min(g.agents)))
        lines = []
        for good in (True, False):
            groups = [group for group in by_size if (group.state is TaskState.SUCCEEDED) == good]
            for group in groups[:GROUPS_SHOWN]:
                count = f"{len(group.agents):,} host{'s' * (len(group.agents) > 1)}"
                lines.append(f"{count} {state_cell(group.state)}: {some_names(group.agents)}")
                lines += [f"    {line}" for line in group.sample]
            if rest := groups[GROUPS_SHOWN:]:
                agents = [agent for group in rest for agent in group.agents]
                how = f"{'succeeded' if good else 'did not succeed'} with other results"
                lines.append(f"{len(agents):,} more {how}: {some_names(agents)}")
        return lines


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return printable(", ".join(sorted(names)[:NAMES_SHOWN]) + more)


def _sample(message: str, data: Mapping[str, object]) -> list[str]:
    texts = [message, *(str(data.get(name) or "") for name in _STREAMS)]
    lines = [line for text in texts for line in text.splitlines()]
    shown = [printable(line[: _LINE_LENGTH + 1]) for line in lines[: _LINES_SHOWN + 1]]
    if not any(name in data for name in _STREAMS):
        shown += data_lines(data)
    cut = [line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}..." for line in shown]
    return cut[:_LINES_SHOWN] + ["..."] * (len(cut) > _LINES_SHOWN)
