"""NATS, as a way to send a node some bytes that will probably arrive."""

import asyncio
import logging
import struct
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from consortium.errors import InvalidRequestError
from consortium.protocol.limits import MAX_REPLY, MIB

MAX_UNSENT = 64 * MIB
"""Past this, frames are dropped, as NATS itself drops them for a slow reader."""
MAX_PARTIAL_BYTES = 4 * MAX_REPLY
"""Of the frames whose last fragment has not come."""
_MAX_PARTIAL = 256
_HEADER = struct.Struct("<Q??")
"""A fragment's sender, and whether it is the first and the last of its frame."""
_RETRY_SECONDS = 0.5

log = logging.getLogger("consortium.cluster")


def check_bus_url(url: str) -> None:
    with suppress(ValueError):
        parts = [urlsplit(each.strip()) for each in url.split(",")]
        if all(p.scheme in ("nats", "tls") and p.hostname and p.port != 0 for p in parts):
            return
    # It is not quoted, since it may hold a password.
    raise InvalidRequestError("--bus takes nats://HOST:PORT or tls://HOST:PORT, or a comma list.")


class Bus:
    def __init__(
        self, url: str, node_id: int, token: str, receive: Callable[[int, bytes], None]
    ) -> None:
        """`receive` gets a frame with the id that its sender claims."""
        self._servers = [each.strip() for each in url.split(",")]
        self._node_id = node_id
        self._token = token
        self._receive = receive
        self._client = Client()
        self._unsent: asyncio.Queue[tuple[str, bytes]] = asyncio.Queue()
        self._unsent_size = 0
        self._partial: dict[int, bytearray] = {}
        self._troubled = False

    @property
    def is_up(self) -> bool:
        return self._client.is_connected

    def send(self, token: str, frame: bytes) -> None:
        if self.is_up and self._unsent_size < MAX_UNSENT:
            self._unsent_size += len(frame)
            self._unsent.put_nowait((token, frame))

    async def run(self) -> None:
        while True:
            try:
                await self._serve()
            except (nats.errors.Error, OSError) as error:
                await self._on_error(error)
            finally:
                with suppress(nats.errors.Error, OSError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._client.close()
            await asyncio.sleep(_RETRY_SECONDS)

    async def _serve(self) -> None:
        """The client dials again by itself, but gives up when the server refuses it."""
        self._client = client = Client()
        await client.connect(
            self._servers,
            error_cb=self._on_error,
            reconnected_cb=self._on_connected,
            max_reconnect_attempts=-1,
            reconnect_time_wait=_RETRY_SECONDS,  # type: ignore[arg-type]
            ping_interval=2,
        )
        await client.subscribe(_subject(self._token), cb=self._on_fragment)
        await self._on_connected()
        while not client.is_closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RETRY_SECONDS if self._unsent.empty() else None):
                    token, frame = await self._unsent.get()
                self._unsent_size -= len(frame)
                await self._publish(_subject(token), frame)

    async def _publish(self, subject: str, frame: bytes) -> None:
        size = self._client.max_payload - _HEADER.size
        for start in range(0, len(frame), size):
            if self.is_up:
                header = _HEADER.pack(self._node_id, not start, start + size >= len(frame))
                await self._client.publish(subject, header + frame[start : start + size])

    async def _on_fragment(self, message: Msg) -> None:
        if len(message.data) < _HEADER.size:
            return
        sender, first, last = _HEADER.unpack_from(message.data)
        partial = self._partial
        frame = partial.pop(sender, None)
        if (frame := bytearray() if first else frame) is None:
            return
        frame += memoryview(message.data)[_HEADER.size :]
        if last:
            self._receive(sender, bytes(frame))
            return
        partial[sender] = frame
        # The stalest go first: their senders have died, or never were.
        while len(partial) > _MAX_PARTIAL or sum(map(len, partial.values())) > MAX_PARTIAL_BYTES:
            del partial[next(iter(partial))]

    async def _on_error(self, error: Exception) -> None:
        if not self._troubled:
            log.warning("The bus has failed, so nodes talk through the database: %r", error)
        self._troubled = not self.is_up

    async def _on_connected(self) -> None:
        self._troubled = False
        log.info("Connected to the bus.")


def _subject(token: str) -> str:
    return f"consortium.{token}"
