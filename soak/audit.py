"""The checks that need the whole run: the host's ledger, the server's list, and growth."""

import asyncio
import statistics
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from consortium.client import AsyncClient
from consortium.protocol.audit import AuditError, Verifier, number_of
from consortium.protocol.limits import MIB
from soak.findings import Check, Findings
from soak.rig import Rig
from soak.workload import Book
from tests.processes import Program

LEAST_SHARE = 0.9
"""Of all tasks, those that must end as they were meant to."""
LEAST_SHARE_OF_A_KIND = 0.5
MEMORY_GROWTH = 32 * MIB
DESCRIPTOR_GROWTH = 24
_SETTLE_SECONDS = 30


class Gauges:
    """Each process's memory and descriptors, sampled while none is killed."""

    def __init__(self) -> None:
        self._samples: defaultdict[Program, list[tuple[int, int]]] = defaultdict(list)

    def sample(self, rig: Rig) -> None:
        for program in rig.programs:
            process = psutil.Process(program.pid)
            self._samples[program].append((process.memory_info().rss, process.num_fds()))

    def check(self, findings: Findings) -> list[str]:
        """Compares the second quarter with the last, since the first is warm-up."""
        lines = []
        for program, samples in self._samples.items():
            quarter = max(len(samples) // 4, 1)
            (memory, descriptors), (last_memory, last_descriptors) = (
                [statistics.median_low(column) for column in zip(*part, strict=True)]
                for part in (samples[quarter : 2 * quarter], samples[-quarter:])
            )
            line = (
                f"{program.folder.name}: {memory / MIB:.0f} to {last_memory / MIB:.0f} MiB, "
                f"{descriptors} to {last_descriptors} descriptors"
            )
            findings.require(Check.FLAT, last_memory - memory <= MEMORY_GROWTH, line)
            findings.require(Check.FLAT, last_descriptors - descriptors <= DESCRIPTOR_GROWTH, line)
            lines.append(line)
        return lines


def check_ledger(findings: Findings, book: Book, ledger: Path) -> int:
    """Returns the number of starts that the host saw."""
    starts = Counter(ledger.read_text().split())
    for token, count in starts.items():
        findings.require(Check.TWICE, count == 1, f"task number {token} started {count} times")
    for token in book.ran - starts.keys():
        findings.require(Check.LOST, False, f"task number {token} succeeded, but never started")
    for token in book.refused & starts.keys():
        findings.require(Check.REFUSED, False, f"task number {token} was refused, but started")
    return starts.total()


async def check_records(findings: Findings, book: Book, client: AsyncClient) -> None:
    stored, before = {}, None
    while page := await client.list_tasks(before=before, limit=5000):
        stored |= {task.id: task.state for task in page}
        before = page[-1].id
    for task_id, state in stored.items():
        findings.require(Check.UNENDED, state.is_final, f"{task_id} is still {state}")
        if state.is_final and task_id not in book.states:
            findings.require(Check.TWICE, False, f"{task_id} is stored, but was never reported")
    for task_id, told in book.states.items():
        found = stored.get(task_id, "nothing")
        findings.require(Check.LOST, found == told, f"{task_id} ended {told}; {found} is stored")


async def check_audit(findings: Findings, client: AsyncClient) -> int:
    """Returns the number of records that follow from each other."""
    verifier, after = Verifier(), 0
    try:
        while page := await client.read_audit(after=after):
            for line in page:
                verifier.feed(line)
            after = number_of(page[-1], after)
        verifier.finish()
    except AuditError as error:
        findings.require(Check.AUDIT, False, str(error))
    return verifier.count


def check_shares(findings: Findings, book: Book) -> None:
    shares = {
        kind: (book.as_meant[kind], tried, LEAST_SHARE_OF_A_KIND)
        for kind, tried in book.tried.items()
    }
    shares["all"] = book.as_meant.total(), book.tried.total(), LEAST_SHARE
    for kind, (good, tried, least) in shares.items():
        findings.require(Check.MEANINGFUL, good >= least * tried, f"{kind}: {good} of {tried}")


def check_logs(findings: Findings, rig: Rig) -> None:
    for program in rig.programs:
        _, found, rest = program.log().partition("Traceback")
        findings.require(Check.CLEAN, not found, f"{program.folder.name}: {found}{rest[:2000]}")


async def check_leftovers(findings: Findings, rig: Rig) -> None:
    folders = [
        *(each.folder / "spill" for each in rig.servers),
        *(each.folder / "journal" / "spool" for each in rig.agents),
    ]
    deadline = time.monotonic() + _SETTLE_SECONDS
    while (left := [path for folder in folders for path in folder.glob("*")]) and (
        time.monotonic() < deadline
    ):
        await asyncio.sleep(0.05)
    for path in left:
        findings.require(Check.CLEAN, False, f"{path} was left behind")
