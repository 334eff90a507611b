"""A TCP proxy on loopback whose connections can be cut, stalled and slowed."""

import asyncio
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

_READ = 256 * 1024
_SLOW_READ = 16 * 1024


@dataclass(eq=False)
class Connection:
    client: asyncio.StreamWriter
    server: asyncio.StreamWriter
    opened: float = field(default_factory=time.monotonic)
    flowing: asyncio.Event = field(default_factory=asyncio.Event)

    def cut(self):
        self.client.transport.abort()
        self.server.transport.abort()
        self.flowing.set()


class Proxy:
    """Forwards to `target` alone, from a thread of its own. With `http`, after a CONNECT."""

    def __init__(self, target, *, http=False):
        self.connections = []
        """The open ones, oldest first."""
        self.accepted = self.forwarded = 0
        self.requests = []
        self.refusing = False
        self.frozen = False
        """New connections are taken, and never answered."""
        self.deaf = False
        """Drop all that the server says."""
        self.stall_at = None
        """Stall once, and go back to None, when `forwarded` would pass this many bytes."""
        self.bytes_a_second = None
        self._target = target
        self._http = http

    def __enter__(self):
        listening = threading.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._listen(listening)))
        self._thread.start()
        listening.wait()
        return self

    def __exit__(self, *_):
        self._loop.call_soon_threadsafe(self._stop.set)
        self._thread.join()

    def cut(self, connection=None):
        """Drop one connection, or all, with whatever is on its way."""
        self._each(Connection.cut, [connection] if connection else self.connections)

    def stall(self):
        """Those open now forward nothing more, not even a close. New ones work."""
        self._each(lambda each: each.flowing.clear(), self.connections)

    def freeze(self):
        """As a stopped process looks from outside."""
        self.frozen = True
        self.stall()

    def go_down(self):
        self.refusing = True
        self.cut()

    def _each(self, action, connections):
        async def act():
            for connection in list(connections):
                action(connection)

        asyncio.run_coroutine_threadsafe(act(), self._loop).result()

    async def _listen(self, listening):
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        listener = await asyncio.start_server(self._serve, "127.0.0.1", 0, limit=_READ)
        self.address = "{}:{}".format(*listener.sockets[0].getsockname())
        listening.set()
        await self._stop.wait()
        listener.close()

    async def _serve(self, from_client, client):
        try:
            with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
                if self._http:
                    request = await from_client.readuntil(b"\r\n\r\n")
                    self.requests.append(request.decode().splitlines()[0])
                    client.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
                if not self.refusing:
                    await self._relay(from_client, client)
        finally:
            client.transport.abort()

    async def _relay(self, from_client, client):
        from_server, server = await asyncio.open_connection(*self._target.split(":"), limit=_READ)
        connection = Connection(client, server)
        if not self.frozen:
            connection.flowing.set()
        self.connections.append(connection)
        self.accepted += 1
        try:
            if not self.refusing:
                await asyncio.gather(
                    self._pump(connection, from_client, server),
                    self._pump(connection, from_server, client),
                )
        finally:
            connection.cut()
            self.connections.remove(connection)

    async def _pump(self, connection, reader, writer):
        with suppress(OSError):
            while data := await reader.read(_SLOW_READ if self.bytes_a_second else _READ):
                if self.stall_at is not None and self.forwarded + len(data) > self.stall_at:
                    connection.flowing.clear()
                    self.stall_at = None
                if rate := self.bytes_a_second:
                    await asyncio.sleep(len(data) / rate)
                await connection.flowing.wait()
                if writer.is_closing():
                    break
                if self.deaf and writer is connection.client:
                    continue
                self.forwarded += len(data)
                writer.write(data)
                await writer.drain()
        await connection.flowing.wait()
        writer.close()
