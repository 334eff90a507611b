"""Transfers stand aside for a moment while a new task goes by.

A short task is a dozen hand-overs between threads and processes. Beside a transfer at full speed
each would wait for a core, or behind a chunk.
"""

import asyncio
from time import monotonic

from consortium.protocol.limits import KIB

BULK = 64 * KIB
CLAIM_SECONDS = 0.05
"""A task that takes longer is waiting for something other than the processor."""
SHARE = 0.5
"""Transfers pause for this part of the time at most, so that no number of tasks can stop them."""
SAVED_SECONDS = 0.15
"""Of that share, how much can be saved up."""
_REPLY_SECONDS = 0.001
"""The pause outlasts the task by this, so that its reply leaves first."""


class RightOfWay:
    """`with` it, around a task. Of tasks that overlap, the first to end lets transfers go on."""

    def __init__(self) -> None:
        self._claimed_until = self._counted_at = 0.0
        self._allowance = SAVED_SECONDS
        self._pause: asyncio.Event | None = None

    def __enter__(self) -> None:
        self._claimed_until = monotonic() + CLAIM_SECONDS

    def __exit__(self, *_: object) -> None:
        self._claimed_until = 0.0
        if self._pause:
            self._end_pause_in(_REPLY_SECONDS)

    async def give_way(self, size: int = BULK) -> None:
        """Before moving `size` bytes."""
        if size >= BULK:
            await asyncio.sleep(0)  # A task that arrived along with these bytes gets to claim.
            if pause := self._pause or self._start_pause():
                await pause.wait()

    def _start_pause(self) -> asyncio.Event | None:
        self._count(SHARE)
        seconds = self._claimed_until - self._counted_at
        if 0 < seconds <= self._allowance:
            self._pause = asyncio.Event()
            self._end_pause_in(seconds)
        return self._pause

    def _end_pause_in(self, seconds: float) -> None:
        asyncio.get_running_loop().call_later(seconds, self._end_pause, self._pause)

    def _end_pause(self, pause: asyncio.Event | None) -> None:
        if pause and pause is self._pause:
            self._pause, self._claimed_until = None, 0.0
            self._count(SHARE - 1)
            pause.set()

    def _count(self, rate: float) -> None:
        now = monotonic()
        self._allowance = min(self._allowance + (now - self._counted_at) * rate, SAVED_SECONDS)
        self._counted_at = now
