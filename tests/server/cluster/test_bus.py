"""Frames over a real NATS server."""

import asyncio
import secrets
import struct
from contextlib import asynccontextmanager

import pytest

from consortium.errors import InvalidRequestError
from consortium.protocol.limits import MAX_REPLY, MIB
from tests.failures.scenes import noise
from tests.processes import async_wait_until
from tests.proxy import Proxy

nats = pytest.importorskip("nats")

from consortium.server.cluster.bus import MAX_PARTIAL_BYTES, Bus, check_bus_url  # noqa: E402


@asynccontextmanager
async def running(url, node_id):
    """The bus has the `token` that it is reached by, and the `frames` that it got."""
    token, frames = secrets.token_hex(8), asyncio.Queue()
    bus = Bus(url, node_id, token, lambda *frame: frames.put_nowait(frame))
    bus.token, bus.frames = token, frames
    task = asyncio.create_task(bus.run())
    try:
        await hears_itself(bus)
        yield bus
    finally:
        task.cancel()
        await asyncio.wait([task])


async def hears_itself(bus):
    await async_wait_until(lambda: bus.send(bus.token, b"hello") or bus.frames.qsize())


async def next_frame(bus):
    async with asyncio.timeout(30):
        while (frame := await bus.frames.get())[1] == b"hello":
            pass
    return frame


async def test_frames_of_any_size_arrive_whole_from_two_senders_at_once(bus_url):
    whole = noise(1) * (MAX_REPLY // MIB) + b"and its seal"
    async with running(bus_url, 1) as one, running(bus_url, 2) as two, running(bus_url, 3) as to:
        for size in (1, MIB - 11, MIB - 10, MIB - 9, 2 * MIB - 20, len(whole)):
            one.send(to.token, whole[:size])
            two.send(to.token, other := whole[1 : min(size, 3 * MIB) + 1])
            got = dict([await next_frame(to), await next_frame(to)])
            assert got.keys() == {1, 2}
            assert [got[1] == whole[:size], got[2] == other] == [True, True]


async def test_frames_that_never_end_do_not_shut_out_the_rest(bus_url, monkeypatch):
    assert MAX_PARTIAL_BYTES > MAX_REPLY
    monkeypatch.setattr("consortium.server.cluster.bus.MAX_PARTIAL_BYTES", 4 * MIB)
    async with running(bus_url, 1) as bus, await nats.connect(bus_url) as other:
        subject = f"consortium.{bus.token}"
        await other.publish(subject, b"short")
        await other.publish(subject, struct.pack("<Q??", 2, False, True) + b"an end alone")
        for dead in range(10, 20):
            await other.publish(subject, struct.pack("<Q??", dead, True, False) + bytes(MIB // 2))
        await other.flush()
        bus.send(bus.token, noise(3))
        sender, frame = await next_frame(bus)
        assert (sender, frame == noise(3)) == (1, True)


async def test_it_comes_back_by_itself_and_logs_no_password(nats_server, caplog):
    with Proxy(nats_server.address) as proxy:
        async with running(f"nats://user:hunter2@{proxy.address}", 1) as bus:
            proxy.go_down()
            await async_wait_until(lambda: not bus.is_up and "The bus has failed" in caplog.text)
            while bus.frames.qsize():
                bus.frames.get_nowait()
            proxy.refusing = False
            await hears_itself(bus)
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "",
        "host:4222",
        "http://u:hunter2@h",
        "nats://",
        "nats://u:hunter2@h:x",
        "nats://h,",
        "nats://[",
    ],
)
def test_a_bad_url_is_refused_unquoted(url):
    with pytest.raises(InvalidRequestError, match="--bus takes") as refusal:
        check_bus_url(url)
    assert "hunter2" not in str(refusal.value)
