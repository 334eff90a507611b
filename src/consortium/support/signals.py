"""A wake-up for coroutines that wait for a condition to change."""

import asyncio

from consortium.support.futures import settle


class Signal:
    """Like `asyncio.Condition` with no lock: check, `await wait()`, and check again."""

    __slots__ = ("_waiters",)

    def __init__(self) -> None:
        self._waiters: list[asyncio.Future[None]] = []

    def notify(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def wait(self, deadline: float | None = None) -> None:
        """Raises TimeoutError once the loop's clock has reached `deadline`."""
        loop = asyncio.get_running_loop()
        if deadline is not None and deadline <= loop.time():
            await asyncio.sleep(0)  # Or a loop of polls would keep out the news that it waits for.
            raise TimeoutError
        waiter = loop.create_future()
        self._waiters.append(waiter)
        timer = None if deadline is None else loop.call_at(deadline, settle, waiter, None)
        try:
            await waiter
        finally:
            self._waiters.remove(waiter)
            if timer:
                timer.cancel()


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else asyncio.get_running_loop().time() + timeout
