"""One server under a fleet of real agents, all on 127.0.0.1: `python -m benchmarks.fleet`."""

import contextlib
import signal
import statistics
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click

from benchmarks.errors import BenchmarkError, expect
from benchmarks.node import CACHE, Node, cpu_seconds, folder_on_disk
from benchmarks.processes import CHECKOUT, Background
from benchmarks.workspace import TMPFS
from consortium.client import Client, TaskState
from consortium.support.system.open_files import raise_descriptor_limit

MOST_AGENTS = 20_000
AGENTS_IN_A_PROCESS = 2500
DESCRIPTORS_FOR_AN_AGENT = 4
"""Its socket, lock, journal and activity log."""
PATIENCE_SECONDS = 900
PINGS = 3
GOAL_AGENTS = 10_000
ROWS = {
    "memory": ("Server's memory, at its peak, MiB", 2048),
    "ping": ("A stored ping to all, s", 4),
    "back": ("All back after a restart, s", 60),
    "api_ping": ("Slowest API call during the pings, ms", None),
    "api_back": ("Slowest API call during the return, ms", None),
    "server_ping": ("Server's CPU for each ping, ms", None),
    "crowd_ping": ("Agents' CPU for each ping, ms", None),
    "server_back": ("Server's CPU for each returning agent, ms", None),
    "crowd_back": ("Agents' CPU for each returning agent, ms", None),
    "crowd_memory": ("Agents' memory, MiB", None),
    "log": ("Lines in the server's log after the restart", None),
}


@contextlib.contextmanager
def api_latencies(node):
    """Calls REST from a thread while the block runs, and yields the list of its times."""
    rest, done, times = node.rest(), threading.Event(), []

    def ask():
        while not (times and done.wait(0.02)):
            times.append(rest.get("/tasks?limit=1")[0] * 1000)

    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(ask)
        try:
            yield times
        finally:
            done.set()
        asking.result()


def wait_for_all(node, crowds, count):
    rest, deadline = node.rest(), time.monotonic() + PATIENCE_SECONDS
    while f'consortium_agents{{status="online"}} {float(count)}' not in rest.get("/metrics")[1]:
        for program in (node.program, *crowds):
            if program.process.poll() is not None:
                raise program.failure(f"exited {program.process.returncode}")
        if time.monotonic() > deadline:
            raise BenchmarkError(f"Not all {count} agents were online in {PATIENCE_SECONDS} s.")
        time.sleep(0.1 + count / 25_000)  # The metrics visit every agent.


def start_crowds(cleanup, node, folder, count):
    limit = raise_descriptor_limit()
    if limit < count + 256:
        raise BenchmarkError(f"{count} agents need more than {limit} open files: see `ulimit -Hn`.")
    each = min(AGENTS_IN_A_PROCESS, (limit - 64) // DESCRIPTORS_FOR_AN_AGENT)
    with Client.from_profile(node.profile_path) as client:
        token = client.create_invite(uses=count).token
    crowds = []
    for first in range(0, count, each):
        command = [sys.executable, "-Xfaulthandler", "-m", "benchmarks.crowd", folder, first]
        command += [min(each, count - first), token]
        crowds.append(Background(cleanup, folder / f"agents-{first}.log", command, cwd=CHECKOUT))
    return crowds


def ping_all(node, count):
    with Client.from_profile(node.profile_path) as client:
        client.server_info()
        started = time.perf_counter()
        tasks = client.run_many("*", "ping")
        seconds = time.perf_counter() - started
    answered = {task.agent for task in tasks if task.state is TaskState.SUCCEEDED}
    expect("Agents that answered", len(answered), count)
    return seconds


@contextlib.contextmanager
def phase(title):
    click.echo(f"  {title}: ", err=True, nl=False)
    started = time.perf_counter()
    try:
        yield
    finally:
        click.echo(f"{time.perf_counter() - started:.1f} s", err=True)


def measure(cleanup, folder, agents_folder, count):
    node, figures = Node(cleanup, folder), {}
    with phase("Starting the server"):
        node.start()
    with phase("Enrolling and linking"):
        crowds = start_crowds(cleanup, node, agents_folder, count)
        wait_for_all(node, crowds, count)

    server, agents = cpu_seconds([node.program]), cpu_seconds(crowds)
    with phase(f"{PINGS} pings to all"), api_latencies(node) as times:
        figures["ping"] = statistics.median(ping_all(node, count) for _ in range(PINGS))
    figures["api_ping"] = max(times)
    figures["server_ping"] = (cpu_seconds([node.program]) - server) * 1000 / count / PINGS
    figures["crowd_ping"] = (cpu_seconds(crowds) - agents) * 1000 / count / PINGS
    memory = node.program.peak_mebibytes()

    started, agents = time.perf_counter(), cpu_seconds(crowds)
    with phase("Stopping the server"):
        node.stop()
    with phase("Starting it again"):
        node.start()
    server = cpu_seconds([node.program])
    with phase("Waiting for all to return"), api_latencies(node) as times:
        wait_for_all(node, crowds, count)
    figures["back"] = time.perf_counter() - started
    figures["api_back"] = max(times)
    figures["server_back"] = (cpu_seconds([node.program]) - server) * 1000 / count
    figures["crowd_back"] = (cpu_seconds(crowds) - agents) * 1000 / count
    with phase("One more ping to all"):
        ping_all(node, count)
    figures["memory"] = max(memory, node.program.peak_mebibytes())
    figures["crowd_memory"] = sum(crowd.mebibytes("pss") for crowd in crowds)
    figures["log"] = len(node.program.log.read_bytes().splitlines())
    return figures


def parse_sizes(_, __, text):
    return [click.IntRange(1, MOST_AGENTS)(size) for size in text.split(",")]


@click.command(help=__doc__)
@click.option("--agents", "sizes", default="100,1000", show_default=True, callback=parse_sizes)
@click.option("--cache", type=click.Path(path_type=Path), default=CACHE, help="On a real disk.")
def main(sizes, cache):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    results = {}
    try:
        for count in sizes:
            click.echo(f"{count:,} agents", err=True)
            with contextlib.ExitStack() as cleanup:
                # Real hosts each have a disk. These would all queue for the server's.
                memory = tempfile.TemporaryDirectory("", "consortium-fleet-", TMPFS)
                agents_folder = Path(cleanup.enter_context(memory))
                folder = folder_on_disk(cleanup, cache)
                results[count] = measure(cleanup, folder, agents_folder, count)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None
    print(f"| Agents | {' | '.join(f'{n:,}' for n in results)} | Goal at {GOAL_AGENTS:,} |")
    print("|---" * (len(results) + 2) + "|")
    for key, (title, goal) in ROWS.items():
        cells = [f"{each[key]:,.{0 if each[key] >= 20 else 2}f}" for each in results.values()]
        missed = goal and results.get(GOAL_AGENTS, {}).get(key, 0) > goal
        print(f"| {title} | {' | '.join(cells)} | {goal or ''}{', missed' if missed else ''} |")


if __name__ == "__main__":
    main()
