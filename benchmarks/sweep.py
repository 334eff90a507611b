"""Every feature through every interface, at three sizes: `python -m benchmarks.sweep`."""

import compileall
import contextlib
import importlib
import signal
import statistics
import time
from functools import partial
from pathlib import Path

import click

import consortium
from benchmarks.errors import BenchmarkError
from benchmarks.node import CACHE
from benchmarks.sides.consortium import HOST
from benchmarks.sweeping.rig import Rig
from benchmarks.sweeping.work import FEATURES, Work, distinct
from benchmarks.workspace import QUICK, Workspace

PARTS = ("commands", "files", "capabilities", "jobs", "records")
COLUMNS = ("CLI", "SDK", "Async", "REST", "Console")
MOST_RUNS = 5
ENOUGH_SECONDS = 0.25
NOISE_MILLISECONDS = 25
"""A shorter time counts as this in a ratio."""


def ways(rig, work):
    awaited = work.sdk and partial(work.sdk, rig.awaited)
    if work.only_async:
        awaited = lambda: rig.awaited.run_async(work.only_async(rig.awaited.client))  # noqa: E731
    blocking, page = (
        work.sdk and partial(work.sdk, rig.sdk),
        work.page and partial(rig.page, work.page),
    )
    offered = zip(COLUMNS, (work.cli, blocking, awaited, work.rest, page), strict=True)
    return {column: way for column, way in offered if way}


def milliseconds(rig, work, column, way):
    times = []
    while len(times) < MOST_RUNS and sum(times) < ENOUGH_SECONDS:
        work.prepare()
        rig.warm()
        started = time.perf_counter()
        found = way()
        times.append(time.perf_counter() - started)
        if column != "Console":  # A page shows only a part, so its status is its check.
            work.check(found)
    return statistics.median(times) * 1000


def measure(rig, feature, size):
    with contextlib.ExitStack() as rig.row_cleanup:
        work, times = feature.plan(rig, size), {}
        for column, way in ways(rig, work).items():
            try:
                times[column] = milliseconds(rig, work, column, way)
            except BenchmarkError as error:
                raise BenchmarkError(f"{feature.title}, {size:,}, {column}: {error}") from None
        found = ", ".join(f"{column} {ms:,.0f} ms" for column, ms in times.items())
        click.echo(f"{feature.title}, {size:,}: {found}", err=True)
        return times


def row(feature, times, cli_start):
    """Both ratios leave out the CLI's start. The spread leaves out the console, which pages."""
    large, tenfold = (
        {c: max(ms - cli_start * (c == "CLI"), NOISE_MILLISECONDS) for c, ms in each.items()}
        for each in times[1:]
    )
    growth = max(tenfold[column] / large[column] for column in large)
    whole = [ms for column, ms in tenfold.items() if column != "Console"]
    spread = f"{max(whole) / min(whole):.1f}x" if len(whole) > 1 else ""
    cells = [
        " / ".join(f"{each[c]:,.{int(each[c] < 10)}f}" for each in times if c in each)
        for c in COLUMNS
    ]
    sizes = " / ".join(f"{size:,}" for size in feature.sizes)
    return f"| {' | '.join((feature.title, sizes, *cells, f'{growth:.1f}x', spread))} |"


def sweep(cleanup, cache, features):
    rig = Rig(Workspace(cleanup, cache, QUICK))
    idle = Work(distinct(HOST, 1), lambda: rig.cli("agents", "list"))
    cli_start = milliseconds(rig, idle, "CLI", idle.cli)
    # Size by size, since the store only grows.
    times = [[measure(rig, each, each.sizes[step]) for each in features] for step in range(3)]
    for feature, *found in zip(features, *times, strict=True):
        print(row(feature, found, cli_start), flush=True)


@click.command(help=__doc__)
@click.option(
    "--only", default="", help=f"Parts ({', '.join(PARTS)}) or words of titles, by commas."
)
@click.option("--cache", type=click.Path(path_type=Path), default=CACHE, help="On a real disk.")
def main(only, cache):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for part in PARTS:
        importlib.import_module(f"benchmarks.sweeping.{part}")
    chosen = set()
    for word in only.lower().split(","):
        matches = {f for f in FEATURES if word in (f.part if word in PARTS else f.title.lower())}
        if not matches:
            raise click.BadParameter(f"No part or title has {word!r}.", param_hint="--only")
        chosen |= matches
    # An installed wheel has its bytecode; a checkout may not.
    compileall.compile_dir(Path(consortium.__file__).parent, quiet=1)
    print(f"| Feature | Sizes | {', ms | '.join(COLUMNS)}, ms | Growth | Spread |")
    print("|---" * (len(COLUMNS) + 4) + "|")
    try:
        for part in PARTS:
            if features := [each for each in FEATURES if each in chosen and each.part == part]:
                with contextlib.ExitStack() as cleanup:
                    sweep(cleanup, cache, features)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
