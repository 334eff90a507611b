"""The console's pages in Chromium, on a large store: `python -m benchmarks.console`."""

import contextlib
import os
import signal
import sqlite3
import statistics
import time
from pathlib import Path

import click
import psutil

from benchmarks.errors import BenchmarkError, expect
from benchmarks.filling import AGENTS, BUSY, RARE, fill, insert
from benchmarks.node import CACHE, Node, folder_on_disk
from consortium.client import Client
from consortium.server.fleet.roster import Member, Report
from consortium.server.store.database import DATABASE_FILE
from consortium.support.system.host import basic_facts
from tests.browsers import chromium, find_chromium, signed_in

GOAL_MILLISECONDS = 1000
REPEATS = 5
# From the start of the navigation until the loaded page has been painted.
PAINTED = """new Promise(done => requestAnimationFrame(
    () => setTimeout(() => done(performance.now()))))"""


def add_agents(data, count):
    """They never connect. Their names come first, so that they fill the fleet's first page."""
    report = Report("a", "0.1.0", "LINUX", False, basic_facts(), ["ping", "facts", "exec"])
    labels = {"role": "app", "env": "prod"}
    names = (f"app-{number:05}" for number in range(count))
    members = (Member(name, name, "", labels, time.time(), report=report) for name in names)
    with contextlib.closing(sqlite3.connect(data / DATABASE_FILE)) as database, database:
        insert(database, "agents", [member.insertion()[1] for member in members])


def paths(client):
    job = client.wait_job(client.submit_job("*", "ping").id).id
    task = client.list_tasks(capability="exec", limit=1)[0].id
    return f"""
        / /?target=role=web /?target=facts.os=LINUX&state=offline /agents/{BUSY}
        /run /run?capability=ping&target=* /tasks /tasks?span=30d /tasks?agent={RARE[0]}
        /tasks?state=failed&capability=upload /tasks/{task} /jobs /jobs/{job} /schedules /approvals
        /invites /users /audit /audit?actor={RARE[3]}""".split()


def measure(cleanup, folder, tasks, agents):
    node = Node(cleanup, folder)
    node.start()
    node.stop()
    click.echo(f"Storing {tasks:,} tasks", err=True)
    fill(node.data, tasks)
    add_agents(node.data, agents - AGENTS)
    node.start()
    client = cleanup.enter_context(Client.from_profile(node.profile_path))
    wanted = paths(client)
    page = signed_in(cleanup.enter_context(chromium(client.get_ca().current.certificate)), client)
    print(f"| Page | First ms | Median ms (goal {GOAL_MILLISECONDS}) |\n|---|---|---|")
    psutil.cpu_percent()
    for path in wanted:
        times = []
        for _ in range(REPEATS):
            expect(path, page.goto(path).status, 200)
            times.append(page.evaluate(PAINTED))
        missed = ", missed" if max(times) > GOAL_MILLISECONDS else ""
        print(f"| {path} | {times[0]:.0f} | {statistics.median(times):.0f}{missed} |")
    print(
        f"\nThe {os.cpu_count()} cores were {psutil.cpu_percent():.0f}% busy, with this included."
    )
    print(f"The load average is {os.getloadavg()[0]:.1f}.")


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(1000, 10**7), default=10**6, show_default=True)
@click.option("--agents", type=click.IntRange(AGENTS, 10**5), default=10**4, show_default=True)
@click.option("--cache", type=click.Path(path_type=Path), default=CACHE, help="On a real disk.")
def main(tasks, agents, cache):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if not find_chromium():
        raise click.ClickException("Chromium is not on the PATH.")
    try:
        with contextlib.ExitStack() as cleanup:
            measure(cleanup, folder_on_disk(cleanup, cache), tasks, agents)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
