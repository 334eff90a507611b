"""The TCP connection under a dial, opened here so that giving up is safe at any step.

If aiofastnet opens the socket, a cancel as TLS completes closes it while the loop still watches
it, and libuv aborts the process once its number is reused. A socket that it is given, it leaves
to the transport. And picows, cancelled while it waits for the upgrade, stays connected.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress

from picows.url import WSParsedURL

SocketFactory = Callable[[WSParsedURL], Awaitable[socket.socket]]


@asynccontextmanager
async def dialled_socket(seconds: float, then: float) -> AsyncIterator[SocketFactory]:
    """Yields picows' `socket_factory`, and hangs up if the block fails.

    Connecting gets `seconds`, and the rest gets `then`. Else a dial that got into a busy
    server's queue late would leave just as its handshake was being paid for.
    """

    async def connect(url: WSParsedURL) -> socket.socket:
        tcp = await _connect(url.host, url.port)
        on_failure.callback(_hang_up, tcp)
        timeout.reschedule(asyncio.get_running_loop().time() + then)
        return tcp

    with ExitStack() as on_failure:
        async with asyncio.timeout(seconds) as timeout:
            yield connect
        on_failure.pop_all()


def _hang_up(tcp: socket.socket) -> None:
    # Not `close`: the transport reads the end, stops watching, and closes the socket itself.
    with suppress(OSError):
        tcp.shutdown(socket.SHUT_RDWR)


async def _connect(host: str, port: int) -> socket.socket:
    """To the first of the host's addresses that answers."""
    loop, problems = asyncio.get_running_loop(), []
    for family, kind, _, _, address in await loop.getaddrinfo(host, port, type=socket.SOCK_STREAM):
        try:
            with ExitStack() as on_failure:
                tcp = on_failure.enter_context(socket.socket(family, kind))
                tcp.setblocking(False)
                await loop.sock_connect(tcp, address)
                on_failure.pop_all()
                return tcp
        except OSError as error:
            problems.append(error)
    raise problems[0]
