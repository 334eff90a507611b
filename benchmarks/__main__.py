"""Measure Consortium beside Salt and OpenSSH, and compare with the goals."""

import argparse
import contextlib
import itertools
import json
import platform
import signal
import sys
from dataclasses import asdict
from pathlib import Path

import platformdirs

from benchmarks.errors import BenchmarkError
from benchmarks.measure import measure, progress, start_sides
from benchmarks.report import as_text, describe_machine
from benchmarks.routes import Route, far_routes
from benchmarks.rows import NEAR, OURS, ROWS, SELECTIONS
from benchmarks.workspace import FULL, QUICK, Workspace


def select_rows(text):
    chosen = set()
    for name in text.split(","):
        if name not in SELECTIONS:
            raise argparse.ArgumentTypeError(f"no row {name!r}; there are {', '.join(SELECTIONS)}")
        chosen |= SELECTIONS[name]
    return [row for row in ROWS if row.name in chosen]


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python3 scripts/dev.py bench", description=__doc__)
    parser.add_argument(
        "--only",
        type=select_rows,
        default="standard",
        metavar="ROW,...",
        help=f"any of {', '.join(SELECTIONS)} (default: %(default)s)",
    )
    parser.add_argument("--quick", action="store_true", help="less data and fewer rounds")
    parser.add_argument("--json", action="store_true", help="print JSON, with every sample")
    alone = parser.add_mutually_exclusive_group()
    alone.add_argument("--no-peers", action="store_true", help="run only Consortium")
    alone.add_argument("--peers-only", action="store_true", help="run only the peers")
    parser.add_argument(
        "--cache",
        type=Path,
        default=platformdirs.user_cache_path("consortium-bench"),
        metavar="DIR",
        help="on a real disk; holds the peers' environments and the databases",
    )
    return parser.parse_args()


def on_stop_signals(handler):
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, handler)


def run(options, workspace):
    machine = describe_machine(workspace)
    routes = {NEAR: Route()}
    versions = {"Python": platform.python_version()}
    results, failures = [], []
    for route, in_group in itertools.groupby(options.only, lambda row: row.route):
        rows = list(in_group)
        names = set() if options.peers_only else {OURS}
        if not options.no_peers:
            names.update(peer for row in rows for peer in row.peers)
        if route not in routes:
            routes |= far_routes(workspace)
        sides = start_sides(workspace, routes[route], names)
        for side in sides.values():
            versions |= side.versions
        for row in rows:
            try:
                results += [result.summary() for result in measure(row, sides, workspace.scale)]
            except BenchmarkError as error:
                # What a failed row leaves behind could falsify the later ones.
                failures.append(f"{row.name} and the rows after it: {error}")
                break
        if failures:
            break
    return {
        "machine": machine,
        "versions": versions,
        "scale": asdict(workspace.scale),
        "results": results,
        "failures": failures,
    }


def main():
    options = parse_arguments()
    if sys.platform != "linux":
        return "The benchmark needs Linux."
    on_stop_signals(lambda number, _: sys.exit(128 + number))
    with contextlib.ExitStack() as cleanup:
        try:
            scale = QUICK if options.quick else FULL
            report = run(options, Workspace(cleanup, options.cache.resolve(), scale))
            print(json.dumps(report, indent=2) if options.json else as_text(report), flush=True)
        except BenchmarkError as error:
            return str(error)
        finally:
            # A second Ctrl-C must not leave servers running.
            on_stop_signals(signal.SIG_IGN)
            progress("Cleaning up")
    return 1 if report["failures"] else 0


if __name__ == "__main__":
    sys.exit(main())
