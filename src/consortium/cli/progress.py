"""Progress bars below the output of running tasks. The only module that loads rich."""

import time
from collections.abc import Sequence
from itertools import islice
from typing import Self

import click
from rich.console import Console, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import Segment, Segments
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from consortium.cli.results import progress_text
from consortium.client import Task, Update
from consortium.protocol.records import Cursor
from consortium.support.display import printable
from consortium.support.durations import format_duration

MAX_BARS = 10
_BAR_WIDTH = 24


class ProgressBars:
    def __init__(self, tasks: Sequence[Task]) -> None:
        self._counts = ""
        self._running = {task.id: (task.agent, Cursor(state=task.state)) for task in tasks}
        self._name_width = max((len(printable(task.agent)) for task in tasks), default=0)
        self._started = time.monotonic()
        self._spinner = Spinner("dots", style="cyan")
        self._live = Live(
            console=Console(),
            get_renderable=self._render,
            refresh_per_second=10,
            transient=True,
            # Output comes through `write_above`, which neither wraps nor restyles it.
            redirect_stdout=False,
        )

    def __enter__(self) -> Self:
        self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, task: Task, update: Update) -> None:
        if update.task:
            self._running.pop(task.id, None)
        else:
            self._running[task.id] = task.agent, update.cursor

    def show_counts(self, line: str) -> None:
        self._counts = f"{click.unstyle(line)}; "

    def write_above(self, text: str, _err: bool) -> None:
        self._live.console.print(Segments([Segment(text)]), crop=False)

    def _render(self) -> RenderableType:
        running = self._running.copy()  # rich calls this from its own thread.
        grid = Table.grid(padding=(0, 1))
        for agent, cursor in islice(running.values(), MAX_BARS):
            name = Text(printable(agent).ljust(self._name_width), "cyan")
            cells: list[RenderableType] = [self._spinner, name]
            progress = cursor.progress
            if progress and progress.percent_complete is not None:
                cells.append(ProgressBar(completed=progress.percent_complete, width=_BAR_WIDTH))
            status = progress_text(progress) if progress else str(cursor.state or "")
            row = Table.grid(padding=(0, 1))
            row.add_row(*cells, Text(status, no_wrap=True, overflow="ellipsis"))
            grid.add_row(row)
        elapsed = format_duration(int(time.monotonic() - self._started))
        grid.add_row(Text(f"{self._counts}{elapsed}; Ctrl-C cancels", "dim"))
        return grid
