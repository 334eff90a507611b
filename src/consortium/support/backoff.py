"""How long to wait before trying a connection again."""

import random


def retry_delay(failures: int, *, first: float, longest: float) -> float:
    """Doubles with each failure. Jittered from the first, so a fleet never dials in step."""
    return min(longest, first * 2.0 ** min(failures, 20)) * random.uniform(0.2, 1.0)
