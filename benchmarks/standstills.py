"""Finds the moments in which the whole machine stood still, as a virtual one does for its host.

A witness on each core does nothing but sleep, at a priority above all of ours. Only time that every
witness overslept counts, so the result errs on the short side. Without the right to that priority
nothing is found.
"""

import contextlib
import functools
import json
import os
import select
import subprocess
import sys
import time

from benchmarks.processes import CHECKOUT

_SLEEP_SECONDS = 0.004
_LATE_SECONDS = 0.004


@contextlib.contextmanager
def watching_for_standstills(workspace):
    """Yields a list, which is filled on leaving with each start and end by `perf_counter`."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    witnesses = [
        workspace.start("witness", sys.executable, "-m", __name__, core, cwd=CHECKOUT, **pipes)
        for core in os.sched_getaffinity(0)
    ]
    for witness in witnesses:
        witness.process.stdout.readline()  # Its start would slow what is measured.
    found = []
    yield found
    overslept = [json.loads(witness.process.communicate()[0]) for witness in witnesses]
    found += functools.reduce(overlaps, overslept)


def overlaps(some, others):
    both = ((max(a, c), min(b, d)) for a, b in some for c, d in others)
    return [(start, end) for start, end in both if start < end]


def witness(core):
    """Until stdin closes."""
    os.sched_setaffinity(0, {core})
    try:
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    except PermissionError:
        return
    due = time.perf_counter() + _SLEEP_SECONDS
    while not select.select([sys.stdin], [], [], _SLEEP_SECONDS)[0]:
        if (now := time.perf_counter()) - due > _LATE_SECONDS:
            yield due, now
        due = now + _SLEEP_SECONDS


if __name__ == "__main__":
    print("ready", flush=True)
    print(json.dumps(list(witness(int(sys.argv[1])))))
