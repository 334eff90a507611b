"""One progress bar for all of a command's transfers, with rate and time left."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol


class Meter(Protocol):
    def __call__(self, transfer: str, done: int, total: int) -> None:
        """Say how many bytes of a transfer are done. A `total` of 0 is unknown."""


@contextmanager
def terminal_meter() -> Iterator[Meter | None]:
    """None, and rich is never loaded, unless stderr is a terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    row = bar.add_task("", total=None)
    seen: dict[str, tuple[int, int]] = {}
    expected = 0

    def show(transfer: str, done: int, total: int) -> None:
        nonlocal expected
        total = total and max(total, done)
        done_before, total_before = seen.get(transfer, (0, 0))
        seen[transfer] = done, total
        expected += total - total_before
        bar.update(row, advance=done - done_before, total=expected or None)

    with bar:
        yield show
