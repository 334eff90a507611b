import asyncio

import pytest

from consortium.server import right_of_way
from consortium.server.right_of_way import BULK, RightOfWay


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(right_of_way, "CLAIM_SECONDS", 60)
    monkeypatch.setattr(right_of_way, "SAVED_SECONDS", 120)
    return RightOfWay()


async def passes_at_once(way, size=BULK):
    moving = asyncio.create_task(way.give_way(size))
    for _ in range(5):
        await asyncio.sleep(0)
    return not moving.cancel()


async def test_only_bulk_waits_and_only_for_a_task(patient):
    assert await passes_at_once(patient)
    with patient:
        assert await passes_at_once(patient, BULK - 1)
        assert not await passes_at_once(patient)
        waiting = asyncio.create_task(patient.give_way())
    await asyncio.wait_for(waiting, 10)
    assert await passes_at_once(patient)


async def test_a_task_that_arrived_in_the_same_turn_goes_first(patient):
    moving = asyncio.create_task(passes_at_once(patient))
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    with patient:
        assert not await moving


async def test_a_long_task_holds_a_transfer_once():
    with (way := RightOfWay()):
        await asyncio.wait_for(way.give_way(), 10)
        assert await passes_at_once(way)


async def test_tasks_without_end_leave_a_transfer_its_share(monkeypatch):
    now = 0.0
    monkeypatch.setattr(right_of_way, "monotonic", lambda: now)
    way, paused = RightOfWay(), 0
    for _ in range(200):
        with way:
            paused += not await passes_at_once(way)
            now += 0.01
        await way.give_way()
    assert 90 <= paused <= 110
