"""Chunks go to the store in order: from the loop while that is quick, and else from a thread.

A write to the system's cache takes less than the hop to a thread. But one that waits for a disk,
or for memory, would hold up every other task.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from time import monotonic

from consortium.protocol.limits import KIB

_BULK = 64 * KIB
_QUICK_SECONDS = 0.0025
_QUICK_IN_A_ROW = 4


class WritePace:
    """How a store has lately taken large chunks."""

    def __init__(self) -> None:
        self._quick_in_a_row = 0

    @property
    def slow(self) -> bool:
        return self._quick_in_a_row < _QUICK_IN_A_ROW

    def note(self, seconds: float) -> None:
        self._quick_in_a_row = self._quick_in_a_row + 1 if seconds < _QUICK_SECONDS else 0


class Appender:
    def __init__(
        self,
        pace: WritePace | None,
        store: Callable[[bytes], None],
        on_stored: Callable[[bytes], None],
        on_lost: Callable[[int], None],
    ) -> None:
        """With no `pace`, `store` is never called from a thread. The other two never are."""
        self.fault: BaseException | None = None
        """Why a thread lost a chunk, and with it all that came after. It is final."""
        self._pace = pace
        self._store, self._on_stored, self._on_lost = store, on_stored, on_lost
        self._waiting: deque[bytes] = deque()

    @property
    def unstored(self) -> int:
        return sum(map(len, self._waiting))

    def require_whole(self) -> None:
        if self.fault:
            raise self.fault

    def add(self, data: bytes) -> None:
        """If this raises, nothing was taken."""
        self.require_whole()
        if self._waiting or (self._pace and self._pace.slow and len(data) >= _BULK):
            self._waiting.append(data)
            if len(self._waiting) == 1:
                self._start_next()
        else:
            self._store_timed(data)
            self._on_stored(data)

    def _store_timed(self, data: bytes) -> None:
        started = monotonic()
        self._store(data)
        if self._pace and len(data) >= _BULK:
            self._pace.note(monotonic() - started)

    def _start_next(self) -> None:
        loop = asyncio.get_running_loop()
        storing = loop.run_in_executor(None, self._store_timed, self._waiting[0])
        storing.add_done_callback(self._finish)

    def _finish(self, storing: asyncio.Future[None]) -> None:
        self.fault = storing.exception()
        if self.fault:
            self._on_lost(self.unstored)
            self._waiting.clear()
            return
        self._on_stored(self._waiting.popleft())
        if self._waiting:
            self._start_next()
