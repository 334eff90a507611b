import asyncio
import threading
from contextlib import aclosing
from itertools import count

import pytest

from consortium.support.transfer.threads import AHEAD, feed, read_ahead
from tests.processes import async_wait_until


async def test_a_producer_stays_a_few_items_ahead_and_is_closed():
    made, closed = [], threading.Event()

    def numbers():
        try:
            for number in count():
                made.append(number)
                yield number
        finally:
            closed.set()

    async with aclosing(read_ahead(numbers())) as items:
        assert await anext(items) == 0
    await async_wait_until(closed.is_set)
    assert len(made) == 1 + AHEAD


async def test_threads_that_hang_hold_up_nothing_else():
    mount = threading.Event()

    def hang():
        yield mount.wait()

    hanging = [asyncio.ensure_future(anext(read_ahead(hang()))) for _ in range(50)]
    assert [item async for item in read_ahead(n for n in range(9))] == list(range(9))
    for task in hanging:
        task.cancel()
    await asyncio.wait(hanging)
    mount.set()


async def test_a_consumer_is_unwound_before_its_input_s_error_is_raised():
    steps = []

    async def breaking():
        yield 1
        raise KeyError

    def consume(items):
        try:
            list(items)
            steps.append("committed")
        finally:
            steps.append("cleaned up")

    with pytest.raises(KeyError):
        await feed(consume, breaking())
    assert steps == ["cleaned up"]


async def test_a_consumer_s_error_is_raised_while_its_input_is_idle():
    async def idle():
        yield await asyncio.Event().wait()

    with pytest.raises(ZeroDivisionError):
        await feed(lambda _: 1 / 0, idle())
