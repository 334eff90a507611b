"""Run real processes through mixed tasks, cut links and kills, and check the promises."""

import argparse
import dataclasses
import shutil
import signal
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from consortium.support import eventloop
from soak.breaks import BREAKS
from soak.cluster_rig import ClusterRig
from soak.cluster_run import ClusterRun
from soak.rig import LoneRig
from soak.run import Run, Size
from tests.cluster import MissingServicesError

FULL = Size(tasks=100_000, cuts=1000, server_kills=100, agent_kills=100, agents=8)
SHORT = Size(tasks=3000, cuts=20, server_kills=3, agent_kills=3, agents=4)
CLUSTER_FULL = Size(60_000, 100, 9, 10, 9, freezes=6, bus_restarts=6, database_restarts=6)
CLUSTER_SHORT = Size(2000, 10, 2, 2, 6, freezes=1, bus_restarts=1, database_restarts=2)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--short", action="store_true", help="start from the short form's sizes")
    parser.add_argument(
        "--cluster", action="store_true", help="run three nodes on PostgreSQL, NATS and S3"
    )
    for name, full in dataclasses.asdict(FULL).items():
        sizes = f"default {full:,}, short {getattr(SHORT, name):,}; " if full else ""
        sizes += f"cluster {getattr(CLUSTER_FULL, name):,}, short {getattr(CLUSTER_SHORT, name):,}"
        parser.add_argument("--" + name.replace("_", "-"), type=int, metavar="N", help=sizes)
    parser.add_argument("--seed", type=int, default=1, help="for the mix; timing still varies")
    parser.add_argument(
        "--break",
        dest="broken",
        action="append",
        default=[],
        choices=BREAKS,
        help="break a promise on purpose, so that the run must fail; repeatable",
    )
    arguments = parser.parse_args()
    given = {name: getattr(arguments, name) for name in dataclasses.asdict(FULL)}
    given = {name: value for name, value in given.items() if value is not None}
    full, short = (CLUSTER_FULL, CLUSTER_SHORT) if arguments.cluster else (FULL, SHORT)
    arguments.size = size = dataclasses.replace(short if arguments.short else full, **given)
    if not arguments.cluster and (size.freezes or size.bus_restarts or size.database_restarts):
        parser.error("--freezes, --bus-restarts and --database-restarts need --cluster")
    if size.tasks < 200 or size.agents < 2 or min(dataclasses.astuple(size)) < 0:
        parser.error("a run needs at least 200 tasks and 2 agents, and no size below 0")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder, failed = Path(tempfile.mkdtemp(prefix="consortium-soak-")), False
    try:
        with ExitStack() as stack:
            rig_type, run_type = (ClusterRig, ClusterRun) if arguments.cluster else (LoneRig, Run)
            rig = rig_type(stack, folder, arguments.size.agents, arguments.broken)
            run = run_type(rig, arguments.size, arguments.seed)
            figures = eventloop.run(run.perform())
        failed = bool(run.findings.failures)
        print(*figures, "", *run.findings.lines(run.checks), sep="\n")
    except KeyboardInterrupt:
        return 130
    except MissingServicesError as error:
        sys.exit(str(error))
    finally:
        if failed:
            print(f"\nThe logs and data are kept in {folder}.")
        else:
            shutil.rmtree(folder)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
