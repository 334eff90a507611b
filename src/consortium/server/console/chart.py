"""The numbers behind the chart of tasks over time."""

from dataclasses import dataclass

from consortium.protocol.records import TaskCount
from consortium.protocol.states import TaskState

SPANS = {"1h": (60, 60), "24h": (3600, 24), "7d": (6 * 3600, 28), "30d": (86400, 30)}
"""The seconds in a bar, and the number of bars."""


@dataclass(frozen=True)
class Bar:
    label: str
    succeeded: int
    failed: int
    """Ended in any other way."""
    unfinished: int

    @property
    def total(self) -> int:
        return self.succeeded + self.failed + self.unfinished


class Chart:
    def __init__(self, span: str, periods: list[TaskCount]) -> None:
        self.span = span
        form = {"7d": "%a %H:%M", "30d": "%b %d"}.get(span, "%H:%M")
        self.bars = [_bar(period, form) for period in periods]
        self.top = _round_up(max(bar.total for bar in self.bars))


def _bar(period: TaskCount, form: str) -> Bar:
    succeeded = period.counts.get(TaskState.SUCCEEDED, 0)
    ended = sum(count for state, count in period.counts.items() if state.is_final)
    unfinished = sum(period.counts.values()) - ended
    return Bar(period.start.strftime(form), succeeded, ended - succeeded, unfinished)


def _round_up(number: int) -> int:
    """To a round number whose half is whole."""
    step = max(2, 10 ** (len(str(number)) - 1))
    return max(-(-number // step), 1) * int(step)
