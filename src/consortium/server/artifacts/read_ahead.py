"""Ranges that a reader is likely to want next. Objects never change, so none is ever stale."""

import asyncio
from contextlib import suppress
from typing import NamedTuple

from consortium.errors import ConsortiumError
from consortium.protocol.limits import MIB
from consortium.server.artifacts.buckets import Bucket

CAPACITY = 24 * MIB
_KEPT_SECONDS = 10.0


class Range(NamedTuple):
    key: str
    start: int
    end: int

    @property
    def size(self) -> int:
        return self.end - self.start


class ReadAhead:
    def __init__(self, bucket: Bucket) -> None:
        self._bucket = bucket
        self._coming: dict[Range, tuple[asyncio.Task[bytes], asyncio.TimerHandle]] = {}
        self._size = 0

    def expect(self, wanted: Range) -> None:
        if wanted not in self._coming and self._size + wanted.size <= CAPACITY:
            loop = asyncio.get_running_loop()
            expiry = loop.call_later(_KEPT_SECONDS, lambda: self._take(wanted).cancel())
            self._coming[wanted] = loop.create_task(self._try(wanted)), expiry
            self._size += wanted.size

    async def get(self, wanted: Range) -> bytes:
        if wanted in self._coming and (data := await self._take(wanted)):
            return data
        return await self._bucket.get(*wanted)

    def _take(self, wanted: Range) -> asyncio.Task[bytes]:
        request, expiry = self._coming.pop(wanted)
        expiry.cancel()
        self._size -= wanted.size
        return request

    async def _try(self, wanted: Range) -> bytes:
        with suppress(ConsortiumError, FileNotFoundError):  # The reader will meet it for itself.
            return await self._bucket.try_get(*wanted)
        return b""
