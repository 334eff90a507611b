"""One connection to the server for a whole run, as ssh's ControlMaster gives.

Ansible forks a worker for each task, and each would pay for a handshake. So the inventory forks a
*master* first, which makes the workers' calls for them. It has no address: a worker reaches it
through a socket that it inherits, and the master ends when the last holder of that has gone.
"""

import asyncio
import os
import pickle
import socket
import sys
from contextlib import closing, suppress
from typing import Any, TypeVar

import msgspec

from consortium.client import AsyncClient, ConsortiumError, Profile
from consortium.client.connection import Connection
from consortium.errors import UnreachableError
from consortium.protocol.calls import Call
from consortium.support.system.open_files import raise_descriptor_limit

if sys.platform == "win32":  # Only for the type check: Ansible itself does not run there.
    fork: Any
    setsid: Any
    recv_fds: Any
    send_fds: Any
else:
    from os import fork, setsid
    from socket import recv_fds, send_fds

_SIZE_BYTES = 4

T = TypeVar("T")

_doorbell: socket.socket | None = None


def start_master() -> None:
    global _doorbell
    if _doorbell is not None:
        return
    _doorbell, door = socket.socketpair()
    if fork() == 0:
        try:
            _doorbell.close()
            setsid()  # After Ctrl-C the workers still need it, to cancel their tasks.
            raise_descriptor_limit()  # It holds one for each call of each worker.
            asyncio.run(_Master().serve(door))
        finally:
            os._exit(0)
    door.close()


def client_for(profile: Profile, reconnect_for: float) -> AsyncClient:
    """Through the master, if this run has one."""
    relayed = _Relayed(_doorbell, profile, float(reconnect_for)) if _doorbell else None
    return AsyncClient(profile, reconnect_for=reconnect_for, connection=relayed)


class _Relayed(Connection):
    """Each call has a socket of its own, so that closing it withdraws the call."""

    def __init__(self, doorbell: socket.socket, profile: Profile, reconnect_for: float) -> None:
        super().__init__(profile, reconnect_for)
        self._doorbell = doorbell

    async def call(self, call: Call[T]) -> T:
        ours, theirs = socket.socketpair()
        reader, writer = await asyncio.open_connection(sock=ours)
        try:
            with theirs:
                send_fds(self._doorbell, [b"!"], [theirs.fileno()])
            _write(writer, (self._profile, self._reconnect_for, call))
            reply: T | ConsortiumError = await _read(reader)
        except (OSError, EOFError):
            raise UnreachableError("The process that held this run's connection is gone.") from None
        finally:
            writer.close()
        if isinstance(reply, ConsortiumError):
            raise reply
        return reply


class _Master:
    def __init__(self) -> None:
        self._connections: dict[bytes, Connection] = {}

    async def serve(self, door: socket.socket) -> None:
        rung, answering = asyncio.Event(), set()
        asyncio.get_running_loop().add_reader(door, rung.set)
        door.setblocking(False)
        while await rung.wait():
            rung.clear()
            with suppress(BlockingIOError):
                ring, descriptors, _, _ = recv_fds(door, 1, 1)
                if not ring:
                    return
                for each in descriptors:
                    answering.add(task := asyncio.create_task(self._answer(each)))
                    task.add_done_callback(answering.discard)

    async def _answer(self, descriptor: int) -> None:
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))
        with closing(writer), suppress(OSError, EOFError):
            profile, reconnect_for, call = await _read(reader)
            if (key := msgspec.msgpack.encode([profile, reconnect_for])) not in self._connections:
                self._connections[key] = Connection(profile, reconnect_for)
            calling = asyncio.create_task(self._reply(writer, self._connections[key], call))
            try:
                await reader.read()
            finally:
                calling.cancel()

    @staticmethod
    async def _reply(writer: asyncio.StreamWriter, connection: Connection, call: Call[Any]) -> None:
        with closing(writer):
            try:
                _write(writer, await connection.call(call))
            except ConsortiumError as error:
                _write(writer, error)


# Both ends are forks of one process, and nothing else can reach the socket.


def _write(writer: asyncio.StreamWriter, value: object) -> None:
    data = pickle.dumps(value)
    writer.write(len(data).to_bytes(_SIZE_BYTES) + data)


async def _read(reader: asyncio.StreamReader) -> Any:
    size = int.from_bytes(await reader.readexactly(_SIZE_BYTES))
    return pickle.loads(await reader.readexactly(size))
