"""Blocking file work beside an event loop.

Each job has a daemon thread of its own, not a pool's: one that hangs on a dead mount then holds
up neither other tasks nor the program's exit.
"""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterator
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from typing import Any, TypeVar

from consortium.support.futures import abandon

AHEAD = 3
"""Items that may wait between the loop and the thread."""
CLEAN_UP_SECONDS = 10.0
"""How long a consumer that was broken off is waited for."""

T = TypeVar("T")
R = TypeVar("R")


class _BrokenOff(BaseException):
    """Unwinds a consumer whose input will never be complete."""


def in_thread(job: Callable[[], R]) -> "asyncio.Future[R]":
    """Cancelling the result abandons the thread."""
    outcome: Future[R] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(job())
        except BaseException as error:  # Handed to whoever waits.
            outcome.set_exception(error)

    threading.Thread(target=run, name="consortium-files", daemon=True).start()
    return asyncio.wrap_future(outcome)


async def read_ahead(items: Generator[T, None, None]) -> AsyncGenerator[T, None]:
    """Run a generator on a thread. Use it under `aclosing`, which closes that generator too."""
    loop = asyncio.get_running_loop()
    ready: asyncio.Queue[tuple[T] | None] = asyncio.Queue()
    wanted: SimpleQueue[bool] = SimpleQueue()

    def produce() -> None:
        with closing(items):
            for item in items:
                loop.call_soon_threadsafe(ready.put_nowait, (item,))
                if not wanted.get():
                    return

    for _ in range(AHEAD - 1):
        wanted.put(True)
    producer = in_thread(produce)
    producer.add_done_callback(lambda _: ready.put_nowait(None))
    try:
        while boxed := await ready.get():
            wanted.put(True)
            yield boxed[0]
        producer.result()
    finally:
        wanted.put(False)
        abandon(producer)


async def feed(consume: Callable[[Iterator[T]], R], items: AsyncIterable[T]) -> R:
    """Run `consume` on a thread. If `items` fails or is cancelled, its iterator raises."""
    loop = asyncio.get_running_loop()
    room = asyncio.Semaphore(AHEAD)
    queue: SimpleQueue[tuple[T] | None] = SimpleQueue()
    broken_off = threading.Event()

    def taken() -> Iterator[T]:
        while (boxed := queue.get()) and not broken_off.is_set():
            loop.call_soon_threadsafe(room.release)
            yield boxed[0]
        if broken_off.is_set():
            raise _BrokenOff

    async def supply() -> None:
        async for item in items:
            queue.put((item,))
            await room.acquire()
        queue.put(None)

    consumer = in_thread(lambda: consume(taken()))
    supplier = asyncio.create_task(supply())
    try:
        both: list[asyncio.Future[Any]] = [consumer, supplier]
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        if supplier.done():
            supplier.result()
        return await asyncio.shield(consumer)
    finally:
        broken_off.set()
        queue.put(None)
        abandon(supplier)
        try:
            await asyncio.wait([consumer], timeout=CLEAN_UP_SECONDS)
        finally:
            abandon(consumer)
