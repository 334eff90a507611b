"""Limits how often one address may fail to sign in or to enrol."""

import time

from consortium.errors import LimitError
from consortium.support.bounded import drop_oldest

BURST = 20
PER_SECOND = 1 / 3
# A script that repeats one stale secret is not guessing.
_COST_OF_A_REPEAT = 0.2
_ADDRESSES = 10_000


class Throttle:
    """Only failures are held back, so a guesser cannot lock out whoever shares its address."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._debts: dict[str, tuple[float, float, str]] = {}

    def fail(self, address: str, attempt: str) -> bool:
        """Raises LimitError past the limit. Returns whether the attempt differs from the last."""
        now = time.monotonic()
        debt, then, last = self._debts.pop(address, (0.0, now, None))
        debt = max(debt - (now - then) * PER_SECOND, 0)
        limited = debt + 1 > BURST
        if not limited:
            debt += _COST_OF_A_REPEAT if attempt == last else 1
        self._debts[address] = debt, now, attempt
        drop_oldest(self._debts, _ADDRESSES)
        if limited:
            raise LimitError(f"Too many failed {self._what} from this address. Wait a minute.")
        return attempt != last
