"""Ending a future whose waiter may have gone."""

import asyncio
from typing import Any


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
