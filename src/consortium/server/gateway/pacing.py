"""Takes connections a few at a time, so that a returning fleet leaves the server time to answer.

The rest wait in the kernel's queue, or dial again, at no cost to us.
"""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from contextlib import suppress

import aiofastnet

from consortium.link.socket import CONNECT_SECONDS
from consortium.support.tls import BUFFER_OPTIONS

BACKLOG = 4096
"""Short enough that the last in the queue is served well before its handshake times out."""
HANDSHAKES_AT_ONCE = 32
TURN_SECONDS = 0.1
"""A peer that is slower goes on, but no longer holds up the next."""
_RETRY_SECONDS = 1.0

log = logging.getLogger("consortium.gateway")


async def accept_paced(
    listener: socket.socket, context: ssl.SSLContext, protocol: Callable[[], asyncio.BaseProtocol]
) -> None:
    """Until cancelled, which closes the port and ends the handshakes under way."""
    loop, turns = asyncio.get_running_loop(), asyncio.Semaphore(HANDSHAKES_AT_ONCE)

    async def shake_hands(peer: socket.socket) -> None:
        # Whatever one peer causes, the port must go on accepting.
        with suppress(Exception):
            await aiofastnet.connect_accepted_socket(
                loop,
                protocol,
                peer,
                ssl=context,
                ssl_handshake_timeout=CONNECT_SECONDS,
                **BUFFER_OPTIONS,
            )

    async def take_turn(peer: socket.socket) -> None:
        await asyncio.wait([group.create_task(shake_hands(peer))], timeout=TURN_SECONDS)
        turns.release()

    async def accept() -> None:
        while await turns.acquire():
            try:
                peer, _ = await loop.sock_accept(listener)
            except OSError as error:
                turns.release()
                if not isinstance(error, ConnectionError):
                    log.error("Cannot accept an agent: %s. See `ulimit -Hn`.", error.strerror)
                    await asyncio.sleep(_RETRY_SECONDS)
            else:
                group.create_task(take_turn(peer))

    with listener:
        listener.setblocking(False)
        listener.listen(BACKLOG)
        async with asyncio.TaskGroup() as group:
            await accept()
