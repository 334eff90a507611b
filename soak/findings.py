"""What went wrong in a run, by promise."""

from collections import defaultdict
from collections.abc import Iterable
from enum import StrEnum

_EXAMPLES = 5


class Check(StrEnum):
    TWICE = "no task started twice"
    LOST = "no accepted task lost"
    UNENDED = "no task left unended"
    STATE = "each task ended as its faults allow"
    FILES = "no file corrupt"
    OUTPUT = "no output lost or repeated"
    JOBS = "each job ran once on each host, batch after batch"
    AUDIT = "the audit chain is whole"
    FLAT = "flat memory and descriptors"
    CLEAN = "no crash, traceback or leftover"
    MEANINGFUL = "enough tasks succeeded"
    RECOVERY = "agents worked again in time"
    REFUSED = "without a database, work was refused and never ran"


class Findings:
    def __init__(self) -> None:
        self.failures: defaultdict[Check, list[str]] = defaultdict(list)

    def require(self, check: Check, holds: object, detail: str) -> None:
        if not holds:
            self.failures[check].append(detail)

    def lines(self, checks: Iterable[Check]) -> list[str]:
        lines = []
        for check in checks:
            details = self.failures.get(check, [])
            lines.append(f"FAILED  {check} ({len(details):,})" if details else f"ok      {check}")
            lines += [f"          {detail}" for detail in details[:_EXAMPLES]]
        return lines
