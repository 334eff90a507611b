"""Starting the sides that the rows need, and sampling them in turn."""

import functools
import sys
from dataclasses import asdict

from benchmarks.results import Result
from benchmarks.rows import LOAD_FIGURES, OURS, LoadRow
from benchmarks.sides.consortium import Consortium
from benchmarks.sides.salt import Salt
from benchmarks.sides.ssh import AsyncSsh, FreshSsh, Rsync, Scp, Ssh, Tar
from benchmarks.sides.sshd import SshServer


def progress(text):
    print(text, file=sys.stderr, flush=True)


def start_sides(workspace, route, names):
    sshd = functools.cache(lambda: SshServer(workspace, route))
    ssh = functools.cache(lambda: Ssh(workspace, sshd()))
    # The SSH sides go first: they are the ones that a machine may refuse.
    starters = {
        "ssh": ssh,
        "fresh ssh": lambda: FreshSsh(workspace, sshd()),
        "scp": lambda: Scp(workspace, ssh()),
        "scp -C": lambda: Scp(workspace, Ssh(workspace, sshd(), compress=True)),
        "rsync": lambda: Rsync(workspace, ssh()),
        "tar": lambda: Tar(workspace, ssh()),
        "asyncssh": lambda: AsyncSsh(workspace, sshd()),
        OURS: lambda: Consortium(workspace, route),
        "salt": lambda: Salt(workspace),
    }
    sides = {}
    for name, start in starters.items():
        if name in names:
            progress(f"Starting {name}")
            sides[name] = start()
    return sides


def interleave(samplers, rounds):
    """Sample each in every round, each going first in its turn, after one round of warming up."""
    names = list(samplers)
    samples = {name: [] for name in names}
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            samples[name].append(samplers[name]())
    return {name: values[1:] for name, values in samples.items()}


def measure(row, sides, scale):
    """Yield the results of one row."""
    present = [name for name in (OURS, *row.peers) if name in sides]
    if not present:
        return
    progress(f"Measuring {row.name}")
    title = row.title.format(**asdict(scale))
    if isinstance(row, LoadRow):
        figures = getattr(sides[OURS], row.method)(row.slow)
        for key, (label, unit, limit) in LOAD_FIGURES.items():
            yield Result(row.name, f"{title}: {label}", unit, {OURS: [figures[key]]}, {}, limit)
    else:
        samplers = {name: getattr(sides[name], row.method) for name in present}
        samples = interleave(samplers, row.rounds(scale))
        yield Result(row.name, title, row.unit, samples, row.peers, row.limit)
