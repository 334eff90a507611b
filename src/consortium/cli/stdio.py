"""This process's standard streams, read and written on threads.

A slow reader must not stall the loop, or the server would take the operator for gone. And the
descriptors are shared with other programs, so they cannot be made non-blocking.
"""

import asyncio
import os
import select
import stat
import sys
from collections.abc import AsyncIterator, Callable
from functools import partial

from consortium.protocol.limits import MIB
from consortium.support.files import explained
from consortium.support.futures import settle
from consortium.support.worker import Worker

STDIN, STDOUT, STDERR = 0, 1, 2


def has_piped_input() -> bool:
    try:
        if _is_spent_pipe():
            return False
        return not (os.isatty(STDIN) or os.path.samestat(os.fstat(STDIN), os.stat(os.devnull)))  # noqa: PTH116
    except OSError:
        return False


def _is_spent_pipe() -> bool:
    """Closed with nothing in it, as many programs leave the stdin of those that they start."""
    if sys.platform != "linux":
        return False
    poller = select.poll()
    poller.register(STDIN, select.POLLIN)
    return poller.poll(0) == [(STDIN, select.POLLHUP)]


async def read_input() -> AsyncIterator[bytes]:
    worker = Worker("stdin")
    chunks: list[bytes] = []
    while True:
        with explained("read the input"):
            await _start(worker, lambda: chunks.append(_read()))
        if not chunks[0]:
            return
        yield chunks.pop()


class Outlet:
    """Writes in order. One write goes on while the next is being fetched."""

    def __init__(self, on_failure: Callable[[], object]) -> None:
        self._on_failure = on_failure
        self._worker = Worker("output")
        self._last: asyncio.Future[None] | None = None
        self._turn = asyncio.Lock()
        self._files = set(filter(_is_file, (STDOUT, STDERR)))

    async def write(self, fd: int, data: bytes) -> None:
        async with self._turn:
            await self.flush()
            if fd in self._files:
                # No reader can hold a file up, and the hop to a thread costs a tenth of our time.
                _write(fd, data)
                return
            self._last = _start(self._worker, partial(_write, fd, data))
            self._last.add_done_callback(self._check)

    async def flush(self) -> None:
        """Raises the OSError of a write that failed."""
        if self._last:
            await self._last

    def _check(self, write: asyncio.Future[None]) -> None:
        if not write.cancelled() and write.exception():
            self._on_failure()


def _is_file(fd: int) -> bool:
    try:
        return stat.S_ISREG(os.fstat(fd).st_mode)
    except OSError:  # It is closed, as a write will say.
        return False


def _start(worker: Worker, job: Callable[[], object]) -> asyncio.Future[None]:
    future: asyncio.Future[None] = asyncio.get_running_loop().create_future()
    worker.submit(job, partial(settle, future))
    return future


def _read() -> bytes:
    while True:
        try:
            return os.read(STDIN, MIB)
        except BlockingIOError:  # Another program made it non-blocking.
            select.select([STDIN], [], [])


def _write(fd: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        try:
            rest = rest[os.write(fd, rest) :]
        except BlockingIOError:
            select.select([], [fd], [])
