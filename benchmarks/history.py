"""Lists, filters and new tasks on a store with a long past: `python -m benchmarks.history`."""

import asyncio
import contextlib
import signal
import sqlite3
import statistics
import time
from pathlib import Path

import click

from benchmarks.errors import BenchmarkError, expect
from benchmarks.filling import BUSY, RARE, fill
from benchmarks.fleet import start_crowds, wait_for_all
from benchmarks.node import CACHE, Node, folder_on_disk
from consortium.client import AsyncClient, Client, TaskState
from consortium.protocol.access import Action, Grant
from consortium.server.store.database import DATABASE_FILE

GOAL_MILLISECONDS = 50
REPEATS = 5
IN_FLIGHT = 64
AGENT = "host-00000"
ROLES = {
    "web-reader": Grant([Action.READ], ["exec"], "role=web"),
    "rare-reader": Grant([Action.READ], ["*"], RARE[0]),
    "shell-reader": Grant([Action.READ, Action.APPROVE], ["shell"], "host-*"),
    "runner": Grant([Action.RUN], ["ping"]),
}


def queries(data):
    """Pairs of a role and a path."""
    with contextlib.closing(sqlite3.connect(data / DATABASE_FILE)) as database:
        early = "SELECT id FROM {0} ORDER BY rowid LIMIT 1 OFFSET (SELECT count(*) / 10 FROM {0})"
        task, job, artifact = (
            database.execute(early.format(table)).fetchone()[0]
            for table in ("tasks", "jobs", "artifacts")
        )
    agent, capability, state, user = RARE
    paths = f"""
        /tasks /tasks/{task} /tasks?before={task} /tasks?job={job}
        /tasks?agent=host-0007 /tasks?capability=exec /tasks?state=failed /tasks?submitted_by=user-3
        /tasks?agent={agent} /tasks?capability={capability} /tasks?state={state}
        /tasks?submitted_by={user} /tasks?capability=exec&state={state}
        /tasks?agent=host-0007&capability=upload&state=failed /tasks?agent={BUSY}&capability=exec
        /tasks?agent={BUSY}&state=timed_out /tasks?agent={BUSY}&state={state}
        /tasks?capability=ping&state=succeeded&before={task}
        /jobs /jobs/{job} /jobs/{job}/tasks /jobs?before={job} /jobs?capability={capability}
        /jobs?submitted_by={user}&state=denied
        /artifacts /artifacts/{artifact} /artifacts?before={artifact} /artifacts?task_id={task}
        /artifacts?owner={user} /agents /agents?target=role=web&online=false /agents/{agent}
        /audit /audit?after=20000 /audit?task_id={task} /audit?agent={agent} /audit?actor={user}
        /audit?agent=host-0007 /audit?action=task. /audit?action=user.
        /audit?actor=user-3&action=task.ended /audit?agent={BUSY}&actor={user}
        /users /tokens /schedules /metrics"""
    narrow = f"/tasks /tasks?state=failed /tasks?before={task} /jobs /artifacts"
    yield from (("admin", path) for path in paths.split())
    yield from ((role, path) for role in ROLES for path in narrow.split())


async def new_tasks(node):
    """Milliseconds for one ping at a time, and pings a second with many in flight."""

    async def ping_for(seconds):
        times, end = [], time.perf_counter() + seconds
        while (started := time.perf_counter()) < end:
            expect("A ping", (await client.run(AGENT, "ping")).state, TaskState.SUCCEEDED)
            times.append(time.perf_counter() - started)
        return times

    async with AsyncClient.from_profile(node.profile_path) as client:
        latency = statistics.median(await ping_for(1))
        started = time.perf_counter()
        done = await asyncio.gather(*(ping_for(2) for _ in range(IN_FLIGHT)))
        return latency * 1000, sum(map(len, done)) / (time.perf_counter() - started)


def measure(cleanup, folder, count):
    node, tokens = Node(cleanup, folder), {"admin": None}
    node.start()
    crowds = start_crowds(cleanup, node, folder, 1)
    wait_for_all(node, crowds, 1)
    with Client.from_profile(node.profile_path) as client:
        for name, grant in ROLES.items():
            client.save_role(name, [grant])
            tokens[name] = client.add_user(name, name).token

    def start_and_ping():
        seconds = node.start()
        wait_for_all(node, crowds, 1)
        return seconds, *asyncio.run(new_tasks(node))

    node.stop()
    before = start_and_ping()
    node.stop()
    click.echo(f"Storing {count:,} tasks", err=True)
    fill(node.data, count)
    after = start_and_ping()

    size = (node.data / DATABASE_FILE).stat().st_size / 2**20
    print(f"| | Empty | {count:,} tasks, {size:,.0f} MiB |\n|---|---|---|")
    titles = "The server's start, s", "A ping, ms", "Pings a second"
    for title, *figures in zip(titles, before, after, strict=True):
        print(f"| {title} | {figures[0]:,.2f} | {figures[1]:,.2f} |")
    print(f"\n| Role | GET | Records | Median ms (goal {GOAL_MILLISECONDS}) |\n|---|---|---|---|")
    connections = {role: node.rest(token) for role, token in tokens.items()}
    for role, path in queries(node.data):
        answers = [connections[role].get(path) for _ in range(REPEATS)]
        took, body = statistics.median(seconds for seconds, _ in answers) * 1000, answers[0][1]
        records = len(body) if isinstance(body, list) else 1
        missed = ", missed" if took > GOAL_MILLISECONDS else ""
        print(f"| {role} | {path} | {records} | {took:.1f}{missed} |")


@click.command(help=__doc__)
@click.option("--tasks", type=click.IntRange(1000, 10**7), default=10**6, show_default=True)
@click.option("--cache", type=click.Path(path_type=Path), default=CACHE, help="On a real disk.")
def main(tasks, cache):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with contextlib.ExitStack() as cleanup:
            measure(cleanup, folder_on_disk(cleanup, cache), tasks)
    except BenchmarkError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
