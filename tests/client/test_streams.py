"""Several calls in flight, and compression, must leave the bytes as they are."""

import asyncio
import random
import threading

import pytest
import zstandard

from consortium.client.connection import Connection
from consortium.client.streams import FAR_IN_FLIGHT
from consortium.errors import ProtocolError
from consortium.protocol import calls
from consortium.protocol.limits import KIB, MIB
from tests.stage import Stage, ended

NOISE = random.Random(0).randbytes(2 * MIB)
TEXT = b"".join(b"line %d of a log\n" % number for number in range(200_000))


@pytest.fixture
async def stage():
    async with Stage() as stage:
        yield stage


class Traffic:
    def __init__(self):
        self.exchanges = []
        self.in_flight = self.most_in_flight = 0


@pytest.fixture
def traffic(monkeypatch):
    seen, call = Traffic(), Connection.call

    async def noted(self, what):
        seen.in_flight += 1
        seen.most_in_flight = max(seen.most_in_flight, seen.in_flight)
        try:
            seen.exchanges.append((what, result := await call(self, what)))
        finally:
            seen.in_flight -= 1
        return result

    monkeypatch.setattr(Connection, "call", noted)
    return seen


async def watched(stage, task, max_output):
    output, events = {"stdout": b"", "stderr": b""}, []
    async for update in stage.client.watch(task.id, max_output=max_output):
        events += [event.message for event in update.events]
        for each in update.output:
            output[each.stream] += each.data
    ended(update.task)
    return output, events


async def test_waiting_output_is_fetched_with_several_calls_and_few_wasted(stage, traffic):
    async def execute(capability):
        await capability.write_output(NOISE + b"!")
        await capability.write_output(TEXT[: 300 * KIB], "stderr")

    task = await stage.play(execute)
    traffic.exchanges.clear()
    output, _ = await watched(stage, task, 64 * KIB)
    assert output == {"stdout": NOISE + b"!", "stderr": TEXT[: 300 * KIB]}
    assert traffic.most_in_flight > 3
    assert len(traffic.exchanges) <= len(NOISE) // (64 * KIB) + 1 + FAR_IN_FLIGHT


async def test_a_watcher_that_starts_between_round_offsets_gets_back_onto_them(stage):
    started = asyncio.Event()

    async def execute(capability):
        await capability.write_output(b"odd")
        await started.wait()
        await capability.write_output(NOISE[: 200 * KIB])

    task, stops = await stage.start(execute), []
    async for update in stage.client.watch(task.id, max_output=64 * KIB):
        if update.output:
            stops.append(update.cursor.stdout)
            started.set()
    assert stops == [3, 64 * KIB, 128 * KIB, 192 * KIB, 200 * KIB + 3]


async def test_news_between_the_calls_is_neither_lost_nor_repeated(stage):
    async def execute(capability):
        await capability.write_output(NOISE)
        for number in range(30):
            await asyncio.sleep(0.001 * (number % 7))
            if number % 2:
                capability.event_logger.info(str(number))
            else:
                await capability.write_output(b"%d," % number, "stderr")

    output, events = await watched(stage, await stage.start(execute), 4 * KIB)
    assert output == {"stdout": NOISE, "stderr": b"".join(b"%d," % n for n in range(0, 30, 2))}
    assert events == [str(number) for number in range(1, 30, 2)]


@pytest.mark.parametrize("is_local", [True, False])
async def test_artifacts_are_compressed_for_a_server_elsewhere(
    stage, traffic, monkeypatch, is_local
):
    if not is_local:
        monkeypatch.setattr(Connection, "is_local", False)
    content = TEXT + NOISE + TEXT
    artifact = await stage.client.create_artifact("mixed")
    artifact = await stage.client.write_artifact(artifact.id, [content])
    assert await stage.content(artifact) == content
    sent = [call for call, _ in traffic.exchanges if isinstance(call, calls.AppendArtifact)]
    got = [chunk for call, chunk in traffic.exchanges if isinstance(call, calls.ReadArtifact)]
    for chunks in (sent, got):
        size = sum(len(chunk.data) for chunk in chunks)
        assert size == len(content) if is_local else size < len(content) / 2
        assert not all(chunk.compressed for chunk in chunks)


@pytest.mark.parametrize("data", [b"not zstd", zstandard.compress(bytes(MIB + 1))])
async def test_a_chunk_that_is_damaged_or_unpacks_too_large_is_refused(stage, data):
    artifact = await stage.client.create_artifact("bad")
    with pytest.raises(ProtocolError, match="compressed chunk"):
        await stage.client._connection.call(calls.AppendArtifact(artifact.id, 0, data, True))
    assert (await stage.client.get_artifact(artifact.id)).size == 0


async def test_small_pieces_of_an_artifact_are_gathered(stage, traffic):
    lines = TEXT.splitlines(keepends=True)
    artifact = await stage.client.put_artifact("lines", [*lines, NOISE, b"", b"end"])
    assert await stage.content(artifact) == TEXT + NOISE + b"end"
    assert len(traffic.exchanges) < 50


async def test_input_is_sent_while_its_iterator_blocks(stage):
    answered = threading.Event()

    def typed():
        yield {"word": "first"}
        yield {"word": "answered" if answered.wait(10) else "stuck"}

    async def execute(capability):
        await capability.recv_from_operator()
        answered.set()
        capability.event_logger.info((await capability.recv_from_operator()).data["word"])

    task = await stage.start(execute)
    await stage.client.send_input(task.id, typed())
    assert [event.message for event in ended(await stage.client.get_task(task.id)).events] == [
        "answered"
    ]
