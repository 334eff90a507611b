"""The SDK's long transfers: artifacts in and out, and input to a running task."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import suppress
from itertools import count, islice
from typing import Any, TypeVar

from consortium.client.connection import Connection
from consortium.errors import ConsortiumError
from consortium.protocol import calls
from consortium.protocol.data import encode_data
from consortium.protocol.limits import ITEM_OVERHEAD, MAX_PIECE, MIB
from consortium.protocol.records import Artifact, Cursor, Update
from consortium.support.futures import abandon
from consortium.support.signals import Signal, deadline_after

CHUNK = 1 * MIB
CHUNKS_IN_FLIGHT = 6
INPUT_KEPT = 32 * MIB
"""Input that the server has not made durable is kept, up to this, to send again."""
_INPUT_AHEAD = 2 * MIB
_INPUT_KEEP_ALIVE_SECONDS = 1.0

T = TypeVar("T")
Input = dict[str, Any] | bytes


async def watch(connection: Connection, task_id: str, max_output: int) -> AsyncIterator[Update]:
    update = await connection.call(calls.WatchTask(task_id, Cursor(), max_output))
    while update.task is None:
        # Asked for first, so that the server reads on while the caller deals with this one.
        call = calls.WatchTask(task_id, update.cursor, max_output)
        following = asyncio.create_task(connection.call(call))
        try:
            yield update
            update = await following
        finally:
            abandon(following)
    yield update


async def read_artifact(
    connection: Connection, artifact_id: str, offset: int
) -> AsyncIterator[bytes]:
    reads: deque[asyncio.Task[bytes]] = deque()
    starts = count(offset, CHUNK)
    wanted = 1  # Most artifacts end within the first chunk.
    try:
        while True:
            for start in islice(starts, wanted - len(reads)):
                call = calls.ReadArtifact(artifact_id, start, CHUNK)
                reads.append(asyncio.create_task(connection.call(call)))
            if chunk := await reads.popleft():
                yield chunk
            if len(chunk) < CHUNK:
                return
            wanted = CHUNKS_IN_FLIGHT
    finally:
        abandon(*reads)


async def write_artifact(
    connection: Connection,
    artifact_id: str,
    chunks: AsyncIterable[bytes] | Iterable[bytes],
    final_digest: Callable[[], str] | None,
) -> Artifact:
    from blake3 import blake3

    writes: deque[asyncio.Task[None]] = deque()
    digest, offset = blake3(), 0
    try:
        async for chunk in _each(chunks):
            for start in range(0, len(chunk), CHUNK):
                piece = bytes(chunk[start : start + CHUNK])
                call = calls.AppendArtifact(artifact_id, offset, piece)
                writes.append(asyncio.create_task(connection.call(call)))
                offset += len(piece)
                if final_digest is None:
                    digest.update(piece)
                await (writes.popleft() if len(writes) >= CHUNKS_IN_FLIGHT else asyncio.sleep(0))
        while writes:
            await writes.popleft()
    finally:
        abandon(*writes)
    return await connection.call(
        calls.FinishArtifact(artifact_id, (final_digest or digest.hexdigest)())
    )


class InputFeed:
    """Numbers a task's input, and goes back to wherever the server says it got to."""

    def __init__(self, connection: Connection, task_id: str) -> None:
        self._connection = connection
        self._task_id = task_id
        self._kept: deque[calls.InputMessage] = deque()
        self._forgotten = self._received = self._kept_size = self._unsent_size = 0
        self._changed = Signal()

    async def run(self, messages: AsyncIterable[Input] | Iterable[Input]) -> None:
        reading = asyncio.create_task(self._read(messages))
        reading.add_done_callback(lambda _: self._changed.notify())
        try:
            while await self._send():
                if not self._unsent_size:
                    with suppress(TimeoutError):
                        await self._changed.wait(deadline_after(_INPUT_KEEP_ALIVE_SECONDS))
                if reading.done():
                    reading.result()
        finally:
            abandon(reading)

    async def _read(self, messages: AsyncIterable[Input] | Iterable[Input]) -> None:
        async for message in _each(messages):
            if isinstance(message, dict):
                await self._add(calls.InputMessage(encode_data(message), b""))
            else:
                for start in range(0, len(message), MAX_PIECE):
                    await self._add(calls.InputMessage(b"", message[start : start + MAX_PIECE]))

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


async def _each(items: AsyncIterable[T] | Iterable[T]) -> AsyncIterator[T]:
    if isinstance(items, AsyncIterable):
        async for item in items:
            yield item
    else:
        for item in items:
            yield item
