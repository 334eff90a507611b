"""What a task costs on three nodes, beside one server on SQLite, all on 127.0.0.1."""

import dataclasses
import functools
import signal
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import click

from benchmarks.clients.consortium import said_hi
from benchmarks.clients.timing import repeat, require
from benchmarks.errors import BenchmarkError, expect
from benchmarks.measure import interleave, progress
from benchmarks.meter import POSTGRES_SETTINGS, Meter, resident_kibibytes, watch_database
from benchmarks.processes import CHECKOUT, run
from benchmarks.sides.consortium import CLI, COMMANDS_IN_FLIGHT, HOST, PINGS_IN_FLIGHT
from benchmarks.workspace import QUICK, Workspace
from consortium.client import AsyncClient, Client
from consortium.protocol.invites import Invite
from consortium.support import eventloop
from tests.cluster import MissingServicesError, cluster_with_services
from tests.processes import Fleet, wait_until

LONE, SAME, OTHER, NO_BUS = "One server", "Agent's node", "Another node", "Another, NATS down"
ALLOWED = ["exec", "download", "upload"]
WARMING_AGENTS = 20
IDLE_SECONDS = 3
# Nodes take a moment to notice that the bus has gone, or that agents have come.
SETTLE_SECONDS = 3


class Bench:
    """Every agent of the cluster is linked to `holder`. Neither that nor `other` leads."""

    def __init__(self, workspace):
        cleanup, disk = workspace.cleanup, workspace.disk
        self.workspace = workspace
        self.lone = cleanup.enter_context(Fleet(disk / "lone"))
        self.lone.add_agent(HOST, ALLOWED)
        services = cluster_with_services(disk / "cluster", **POSTGRES_SETTINGS)
        self.cluster = cluster = cleanup.enter_context(services)
        cluster.start_nodes(3)
        self.leader = wait_until(cluster.leader)
        self.holder, self.other = (node for node in cluster.nodes if node is not self.leader)
        cluster.add_agent(HOST, ALLOWED, node=self.holder)
        self.profiles = {LONE: self.lone.profile, SAME: self.holder.profile}
        self.profiles[OTHER] = self.other.profile
        groups = {
            "the agent's node": [self.holder],
            "the leader": [self.leader],
            "the third node": [self.other],
            "PostgreSQL": [cluster.postgres],
            "NATS": [cluster.nats],
        }
        self._cluster_meter = Meter(groups, watch_database(cleanup, cluster.postgres))
        self._lone_meter = Meter({"the agent's node": [self.lone.server]})

    def meter(self, column):
        return self._lone_meter if column == LONE else self._cluster_meter

    def medians(self, samplers):
        """Each sampler returns figures by title. They take turns."""
        samples = interleave(samplers, self.workspace.scale.rounds)
        return {
            column: {row: statistics.median(each[row] for each in rounds) for row in rounds[0]}
            for column, rounds in samples.items()
        }


def titled(title, figures):
    return {f"{title}: {name}": value for name, value in figures.items()}


async def small_calls(profile, meter, seconds):
    """Reading the audit log has its pending records chained, so that their cost falls here."""

    async def ping():
        task = await client.run(HOST, "ping")
        require(task.state == "succeeded", task)

    async def echo():
        task = await client.run(HOST, "exec", {"command": "echo hi"})
        require(said_hi(task), task)

    figures = {}
    calls = (("`ping`", ping, PINGS_IN_FLIGHT), ("`echo hi`", echo, COMMANDS_IN_FLIGHT))
    async with AsyncClient.from_profile(profile) as client:
        await ping()
        await client.read_audit(limit=1)
        for name, action, most in calls:
            for in_flight in (1, most):
                before = meter.read()
                done = await repeat(action, {}, in_flight, seconds)
                times = done["latencies"]
                speed = (
                    {"round trip, ms": statistics.median(times) * 1000}
                    if in_flight == 1
                    else {"tasks a second": len(times) / done["seconds"]}
                )
                await client.read_audit(limit=1)
                costs = meter.since(before, len(times))
                figures |= titled(f"{name}, {in_flight} at a time", speed | costs)
    return figures


def tasks(bench, _):
    """Small tasks on one agent. CPU and database figures are for each task."""

    def sampler(column, profile):
        seconds = bench.workspace.scale.call_seconds
        return lambda: eventloop.run(small_calls(profile, bench.meter(column), seconds))

    table = bench.medians({key: sampler(key, each) for key, each in bench.profiles.items()})
    bench.cluster.nats.stop()
    time.sleep(SETTLE_SECONDS)
    return table | bench.medians({NO_BUS: sampler(NO_BUS, bench.other.profile)})


def add_crowd(bench, server, first, count):
    """Links that many simulated agents to this one server."""
    folder = bench.workspace.memory / server.folder.name
    folder.mkdir(exist_ok=True)
    with Client.from_profile(server.profile) as client:
        invite = Invite.decode(client.create_invite(uses=count).token)
        token = dataclasses.replace(invite, addresses=(server.agent_address,)).encode()
        command = [sys.executable, "-m", "benchmarks.crowd", folder, first, count, token]
        crowd = bench.workspace.start(f"crowd-{folder.name}-{first}", *command, cwd=CHECKOUT)
        # The one real agent counts too.
        crowd.wait_until(lambda: sum(a.online for a in client.list_agents()) > first + count)


def job(profile, meter, count):
    with Client.from_profile(profile) as client:
        client.read_audit(limit=1)
        before, started = meter.read(), time.perf_counter()
        ended = client.run_many("host-*", "ping")
        seconds = time.perf_counter() - started
        client.read_audit(limit=1)
    expect("Agents that answered", sum(task.state == "succeeded" for task in ended), count)
    costs = titled("Each task of the job", meter.since(before, count))
    return {"A job of `ping` on all, ms": seconds * 1000, **costs}


def crowd(bench, agents):
    """Simulated agents, all linked to one node. Jobs are submitted to the leader."""
    table, total = {}, WARMING_AGENTS + agents
    for column, server, front, unlinked in (
        (LONE, bench.lone.server, bench.lone.server, {}),
        (
            "Cluster",
            bench.holder,
            bench.leader,
            {"leader": bench.leader, "third node": bench.other},
        ),
    ):
        meter, nodes = bench.meter(column), {"agent's node": server, **unlinked}
        add_crowd(bench, server, 0, WARMING_AGENTS)
        job(front.profile, meter, WARMING_AGENTS)
        memory = {title: resident_kibibytes(node) for title, node in nodes.items()}
        add_crowd(bench, server, WARMING_AGENTS, agents)
        time.sleep(SETTLE_SECONDS)
        figures = {
            f"Each agent: memory of the {title}, KiB": (resident_kibibytes(node) - before) / agents
            for (title, node), before in zip(nodes.items(), memory.values(), strict=True)
        }
        before = meter.read()
        time.sleep(IDLE_SECONDS)
        figures |= titled("Each idle second", meter.since(before, IDLE_SECONDS))
        jobs = bench.medians({column: functools.partial(job, front.profile, meter, total)})
        table[column] = figures | jobs[column]
    return table


def bulk(bench, _):
    """One large file through the CLI. One server keeps artifacts on disk, the cluster in S3."""
    source, copy = bench.workspace.file, bench.workspace.memory / "copy"

    def transfers(profile):
        def speed(*arguments, **options):
            environment = bench.lone.env | {"CONSORTIUM_PROFILE": str(profile)}
            seconds, _ = run(CLI, *arguments, env=environment, **options)
            source.check_and_remove(copy)
            return source.speed(seconds)

        with copy.open("wb") as file:
            output = speed("exec", HOST, "--", "cat", source.path, stdout=file)
        return {
            "A command's output, MiB/s": output,
            "`cp` to the host, MiB/s": speed("cp", source.path, f"{HOST}:{copy}"),
            "`cp` from the host, MiB/s": speed("cp", f"{HOST}:{source.path}", copy),
        }

    profiles = bench.profiles.items()
    return bench.medians({key: functools.partial(transfers, each) for key, each in profiles})


PARTS = {part.__name__: part for part in (tasks, bulk, crowd)}


def print_table(title, table):
    print(f"\n{title}\n\n| | {' | '.join(table)} |\n{'|---' * (len(table) + 1)}|")
    for row in max(table.values(), key=len):
        values = [figures.get(row) for figures in table.values()]
        cells = ["" if each is None else f"{each:,.{0 if each >= 20 else 2}f}" for each in values]
        print(f"| {row} | {' | '.join(cells)} |", flush=True)


@click.command(help=__doc__)
@click.option("--only", type=click.Choice(list(PARTS)), multiple=True, help="Repeatable.")
@click.option("--agents", type=click.IntRange(100, 2500), default=500, show_default=True)
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--seconds", type=click.FloatRange(0.1), default=1.0, show_default=True)
@click.option("--mebibytes", type=click.IntRange(1), default=128, show_default=True)
@click.option(
    "--cache",
    type=click.Path(path_type=Path, resolve_path=True),
    default=tempfile.gettempdir(),
    help="On a real disk. If you are root, the user postgres must be able to enter it.",
)
def main(only, agents, rounds, seconds, mebibytes, cache):
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    scale = dataclasses.replace(
        QUICK, rounds=rounds, call_seconds=seconds, file_mebibytes=mebibytes
    )
    tempfile.tempdir = str(cache)  # The services keep their data there.
    try:
        for name in only or PARTS:
            progress(f"Measuring {name}")
            # Fresh servers for each part, so that none finds memory that another has freed.
            with ExitStack() as cleanup:
                bench = Bench(Workspace(cleanup, cache, scale))
                print_table(PARTS[name].__doc__, PARTS[name](bench, agents))
    except (BenchmarkError, MissingServicesError) as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
