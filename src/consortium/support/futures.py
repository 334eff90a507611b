"""Ending a future whose waiter may have gone."""

import asyncio
from collections.abc import Awaitable
from typing import Any, TypeVar

from consortium.errors import ConsortiumError

T = TypeVar("T")


def settle(future: asyncio.Future[None], error: Exception | None) -> None:
    if not future.done():
        if error:
            future.set_exception(error)
        else:
            future.set_result(None)


def abandon(*futures: asyncio.Future[Any]) -> None:
    for future in futures:
        future.cancel()
        # Fetched so that asyncio does not log a failure that nobody is waiting for.
        future.add_done_callback(lambda done: done.cancelled() or done.exception())


def see_through(work: Awaitable[T]) -> asyncio.Future[T]:
    """`asyncio.shield`. Once the caller has left, a refusal is dropped and a fault is logged."""

    def report(done: asyncio.Future[T]) -> None:
        error = None if done.cancelled() else done.exception()
        if error and awaited.cancelled() and not isinstance(error, ConsortiumError):
            context = {"message": "Work failed after its caller had left", "exception": error}
            done.get_loop().call_exception_handler(context)

    going_on = asyncio.ensure_future(work)
    going_on.add_done_callback(report)
    awaited = asyncio.shield(going_on)
    return awaited
