"""Ids that sort by the time they were made, so that indexes on them only ever grow at the end."""

import os
import time

ID_PATTERN = "[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


class IdSource:
    """Version 7 UUIDs, as text, each greater than the one before even if the clock steps back."""

    def __init__(self, after: str | None = None) -> None:
        # Milliseconds, and twelve bits that count within one.
        self._stamp = int(after[:8] + after[9:13] + after[15:18], 16) if after else 0

    def next(self) -> str:
        self._stamp = max(self._stamp + 1, time.time_ns() // 1_000_000 << 12)
        stamp, rest = f"{self._stamp:015x}", os.urandom(8).hex()
        return f"{stamp[:8]}-{stamp[8:12]}-7{stamp[12:]}-8{rest[1:4]}-{rest[4:]}"


def first_id_at(seconds: float) -> str:
    """Text that sorts before every id made from that time on, and after all earlier ones."""
    stamp = f"{int(seconds * 1000):012x}"
    return f"{stamp[:8]}-{stamp[8:]}"
