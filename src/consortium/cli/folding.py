"""A job's results with the identical ones folded together, so that the odd hosts stand out."""

from collections.abc import Mapping, Sequence

from consortium.cli.results import data_lines
from consortium.cli.tables import state_cell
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
