"""The SDK's long transfers: artifacts in and out, and input to a running task."""

import asyncio
from collections import deque
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
)
from contextlib import aclosing, suppress
from itertools import count, islice
from time import monotonic
from typing import Any, TypeVar

from msgspec.structs import replace

from consortium.client.connection import Connection
from consortium.errors import ConsortiumError
from consortium.protocol import calls
from consortium.protocol.data import encode_data
from consortium.protocol.limits import ITEM_OVERHEAD, MAX_PIECE, MIB
from consortium.protocol.records import Artifact, Chunk, Cursor, Update
from consortium.support.futures import abandon
from consortium.support.signals import Signal, deadline_after

CHUNK = 1 * MIB
NEAR_IN_FLIGHT = 4
"""On a short link, more chunks would only queue."""
FAR_IN_FLIGHT = 6
COMPRESSED_IN_FLIGHT = 20
INPUT_KEPT = 32 * MIB
"""Input that the server has not made durable is kept, up to this, to send again."""
_INPUT_AHEAD = 2 * MIB
_INPUT_KEEP_ALIVE_SECONDS = 1.0
_GATHER_SECONDS = 1.0
"""The server gives up on an upload that goes silent, so a slow source is not waited for."""

T = TypeVar("T")
Input = dict[str, Any] | bytes


async def watch(connection: Connection, task_id: str, max_output: int) -> AsyncIterator[Update]:
    """While output is waiting, several calls are in flight, each from where the last should end."""
    asked: deque[tuple[Cursor, asyncio.Task[Update]]] = deque()

    def ask(cursor: Cursor) -> None:
        call = calls.WatchTask(task_id, cursor, max_output)
        asked.append((cursor, asyncio.create_task(connection.call(call))))

    def take_back() -> None:
        abandon(*(answer for _, answer in asked))
        asked.clear()

    update = await connection.call(calls.WatchTask(task_id, Cursor(), max_output))
    expected, foreseen = None, 0
    try:
        while update.task is None:
            # Only after good guesses, so that a task with frequent news wastes little.
            foreseen = min(foreseen + 1, _in_flight(connection)) if update.cursor == expected else 1
            if not asked or asked[0][0] != update.cursor:
                take_back()
                ask(update.cursor)
            # Asked for first, so that the server reads on while the caller deals with this one.
            while len(asked) < foreseen and (further := _past(asked[-1][0], update, max_output)):
                ask(further)
            expected = _past(update.cursor, update, max_output)
            yield update
            update = await asked.popleft()[1]
    finally:
        take_back()
    yield update


def _past(cursor: Cursor, latest: Update, most: int) -> Cursor | None:
    """Where a call from `cursor` will end, if it is known to be filled and nothing else happens."""
    moved = {
        stream: end
        for stream, size in latest.written.items()
        if most and (end := cursor.next_stop(stream, most)) <= size
    }
    return replace(cursor, **moved) if moved else None


async def read_artifact(
    connection: Connection, artifact_id: str, offset: int
) -> AsyncIterator[bytes]:
    from consortium.support.transfer.chunks import unpacked

    reads: deque[asyncio.Task[Chunk]] = deque()
    starts = count(offset, CHUNK)
    wanted = 1  # Most artifacts end within the first chunk.
    try:
        while True:
            for start in islice(starts, max(wanted - len(reads), 0)):
                call = calls.ReadArtifact(artifact_id, start, CHUNK, not connection.is_local)
                reads.append(asyncio.create_task(connection.call(call)))
            chunk = await reads.popleft()
            if data := unpacked(chunk.data) if chunk.compressed else chunk.data:
                yield data
            if len(data) < CHUNK:
                return
            wanted = _in_flight(connection, compressed=chunk.compressed)
    finally:
        abandon(*reads)


async def write_artifact(
    connection: Connection,
    artifact_id: str,
    chunks: AsyncIterable[bytes] | Iterable[bytes],
    final_digest: Callable[[], str] | None,
) -> Artifact:
    from blake3 import blake3

    from consortium.support.transfer.chunks import packed_aside

    writes: deque[asyncio.Task[None]] = deque()
    digest, offset = blake3(), 0
    try:
        async for chunk in _each(
            chunks if isinstance(chunks, AsyncIterable) else _gathered(chunks)
        ):
            for start in range(0, len(chunk), CHUNK):
                piece = bytes(chunk[start : start + CHUNK])
                smaller = None if connection.is_local else await packed_aside(piece)
                call = calls.AppendArtifact(artifact_id, offset, smaller or piece, bool(smaller))
                writes.append(asyncio.create_task(connection.call(call)))
                offset += len(piece)
                if final_digest is None:
                    digest.update(piece)
                await asyncio.sleep(0)
                while len(writes) >= _in_flight(connection, compressed=call.compressed):
                    await writes.popleft()
        while writes:
            await writes.popleft()
    finally:
        abandon(*writes)
    return await connection.call(
        calls.FinishArtifact(artifact_id, (final_digest or digest.hexdigest)())
    )


def _in_flight(connection: Connection, *, compressed: bool = False) -> int:
    if compressed:
        return COMPRESSED_IN_FLIGHT
    return FAR_IN_FLIGHT if connection.is_far() else NEAR_IN_FLIGHT


class InputFeed:
    """Numbers a task's input, and goes back to wherever the server says it got to."""

    def __init__(self, connection: Connection, task_id: str) -> None:
        self._connection = connection
        self._task_id = task_id
        self._kept: deque[calls.InputMessage] = deque()
        self._forgotten = self._received = self._kept_size = self._unsent_size = 0
        self._changed = Signal()

    async def run(self, messages: AsyncIterable[Input] | Iterable[Input]) -> None:
        reading = asyncio.create_task(self._read_then_await_end(messages))
        reading.add_done_callback(lambda _: self._changed.notify())
        try:
            while await self._send():
                if not (self._unsent_size or reading.done()):
                    with suppress(TimeoutError):
                        await self._changed.wait(deadline_after(_INPUT_KEEP_ALIVE_SECONDS))
                if reading.done():
                    return reading.result()
        finally:
            abandon(reading)

    async def _read_then_await_end(self, messages: AsyncIterable[Input] | Iterable[Input]) -> None:
        async with aclosing(_as_they_come(messages)) as coming:
            async for message in coming:
                if isinstance(message, dict):
                    await self._add(calls.InputMessage(encode_data(message), b""))
                else:
                    for start in range(0, len(message), MAX_PIECE):
                        await self._add(calls.InputMessage(b"", message[start : start + MAX_PIECE]))
        # Or else only the next keep-alive would tell.
        await self._connection.call(calls.WaitTask(self._task_id))

    async def _add(self, message: calls.InputMessage) -> None:
        self._kept.append(message)
        self._kept_size += _size(message)
        self._unsent_size += _size(message)
        self._changed.notify()
        while self._unsent_size >= _INPUT_AHEAD:
            await self._changed.wait()

    async def _send(self) -> bool:
        batch, size = [], 0
        for message in self._unsent():
            if size >= _INPUT_AHEAD:
                break
            batch.append(message)
            size += _size(message)
        call = calls.SendInput(self._task_id, self._received, batch)
        position = await self._connection.call(call)
        if position.closed:
            return False
        if not self._forgotten <= position.received <= self._forgotten + len(self._kept):
            raise ConsortiumError("The task's input cannot go on from where the server needs it.")
        self._received = position.received
        while self._forgotten < position.durable or (
            self._kept_size > INPUT_KEPT and self._forgotten < position.received
        ):
            self._kept_size -= _size(self._kept.popleft())
            self._forgotten += 1
        self._unsent_size = sum(map(_size, self._unsent()))
        self._changed.notify()
        return True

    def _unsent(self) -> list[calls.InputMessage]:
        count = self._forgotten + len(self._kept) - self._received
        return list(islice(reversed(self._kept), count))[::-1]


def _size(message: calls.InputMessage) -> int:
    return ITEM_OVERHEAD + len(message.data) + len(message.payload)


def _as_they_come(items: AsyncIterable[T] | Iterable[T]) -> AsyncGenerator[T, None]:
    """A plain iterator may block for its next item, and the last must be sent meanwhile."""
    if isinstance(items, Iterator):
        from consortium.support.transfer.threads import read_ahead

        return read_ahead(item for item in items)
    return _each(items)


def _gathered(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Such as the lines of an open file, which would cost a call each."""
    held, due = bytearray(), monotonic() + _GATHER_SECONDS
    for piece in pieces:
        if not held and len(piece) >= CHUNK:
            yield piece
            continue
        held += piece
        if len(held) >= CHUNK or monotonic() >= due:
            yield bytes(held)
            held, due = bytearray(), monotonic() + _GATHER_SECONDS
    yield bytes(held)


async def _each(items: AsyncIterable[T] | Iterable[T]) -> AsyncGenerator[T, None]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
