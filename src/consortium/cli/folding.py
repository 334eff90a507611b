"""A job's results with the identical ones folded together, so that the odd hosts stand out."""

from collections.abc import Iterable, Mapping, Sequence

from consortium.cli.results import data_lines
from consortium.cli.tables import state_cell
from consortium.client import Task, TaskState
from consortium.protocol.folding import Folding, common_message
from consortium.support.display import printable

NAMES_SHOWN = 8
GROUPS_SHOWN = 8
"""Of those that succeeded, and again of those that did not."""
_LINES_SHOWN = 3
_LINE_LENGTH = 160
_STREAMS = ("stdout", "stderr")


class Folds(Folding[list[str]]):
    def __init__(self) -> None:
        super().__init__(lambda task: _sample(common_message(task), task.data))

    def lines(self) -> list[str]:
        """The commonest first and failures last, where a terminal leaves them in sight."""
        lines = []
        for good in (True, False):
            groups = self.groups(succeeded=good)
            for group in groups[:GROUPS_SHOWN]:
                lines.append(_heading(group.state, group.agents))
                lines += [f"    {line}" for line in group.sample]
            if rest := groups[GROUPS_SHOWN:]:
                agents = [agent for group in rest for agent in group.agents]
                how = f"{'succeeded' if good else 'did not succeed'} with other results"
                lines.append(f"{len(agents):,} more {how}: {some_names(agents)}")
        return lines


def hosts_by_state(tasks: Iterable[Task]) -> list[str]:
    """Who ended how, for results that are still in sight. Failures come last."""
    agents: dict[TaskState, list[str]] = {state: [] for state in TaskState}
    for task in tasks:
        agents[task.state].append(task.agent)
    return [_heading(state, names) for state, names in agents.items() if names]


def line_count(task: Task) -> int:
    """About how many lines a task's transcript has."""
    streams = sum(len(str(task.data.get(name) or "").splitlines()) for name in _STREAMS)
    rest = {name: value for name, value in task.data.items() if name not in _STREAMS}
    outcome = max(1, len(task.message.splitlines()))
    return streams + len(data_lines(rest)) + len(task.events) + len(task.artifacts) + outcome


def _heading(state: TaskState, agents: Sequence[str]) -> str:
    count = f"{len(agents):,} host{'s' * (len(agents) > 1)}"
    return f"{count} {state_cell(state)}: {some_names(agents)}"


def some_names(names: Sequence[str]) -> str:
    more = f" and {len(names) - NAMES_SHOWN:,} more" if len(names) > NAMES_SHOWN else ""
    return printable(", ".join(sorted(names)[:NAMES_SHOWN]) + more)


def _sample(message: str, data: Mapping[str, object]) -> list[str]:
    texts = [message, *(str(data.get(name) or "") for name in _STREAMS)]
    # A command that cannot start says why both in its message and on stderr.
    if message == texts[-1].strip():
        del texts[0]
    lines = [line for text in texts for line in text.splitlines()]
    shown = [printable(line[: _LINE_LENGTH + 1]) for line in lines[: _LINES_SHOWN + 1]]
    if not any(name in data for name in _STREAMS):
        shown += data_lines(data)
    cut = [line if len(line) <= _LINE_LENGTH else f"{line[:_LINE_LENGTH]}..." for line in shown]
    return cut[:_LINES_SHOWN] + ["..."] * (len(cut) > _LINES_SHOWN)
