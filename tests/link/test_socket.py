"""A dial that is given up, at whatever step, must leave nothing behind."""

import asyncio
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from consortium.link.socket import MessageSocket, dial
from consortium.server.certificates.authority import Authority
from consortium.support import eventloop
from consortium.support.tls import unverified_context

LOOPBACK = "127.0.0.1"
TURNS = 4
"""Of the loop, which is more than the rest of a handshake takes."""


def start_dial(port):
    url = f"wss://{LOOPBACK}:{port}/"
    return asyncio.create_task(dial(MessageSocket(), url, unverified_context(), max_frame=4096))


async def give_up_mid_handshake(listener, context, turns):
    """Returns the end of a server that does TLS, and then never answers."""
    loop = asyncio.get_running_loop()
    # The bell is heard in the same poll as the server's answer, which completes TLS.
    bell, ear = socket.socketpair()
    context.sni_callback = lambda *_: bell.close()

    def count_down(left):
        loop.remove_reader(ear)
        if left:
            loop.call_soon(count_down, left - 1)
        else:
            dialling.cancel()

    loop.add_reader(ear, count_down, turns)
    dialling = start_dial(listener.getsockname()[1])
    peer, _ = await loop.sock_accept(listener)
    reader = asyncio.StreamReader()
    protocol = asyncio.StreamReaderProtocol(reader)
    serving = asyncio.create_task(loop.connect_accepted_socket(lambda: protocol, peer, ssl=context))
    with ear:
        await asyncio.wait([dialling])
    return serving, reader


async def give_up_at_each_step(keys):
    context = Authority.open(keys).server_context([LOOPBACK], ask_client=False)
    with (
        socket.create_server((LOOPBACK, 0)) as listener,
        socket.create_server((LOOPBACK, 0), backlog=0) as full,
        socket.create_connection(full.getsockname()),
    ):
        listener.setblocking(False)
        for turns in range(TURNS):
            serving, reader = await give_up_mid_handshake(listener, context, turns)
            # These take the numbers of the descriptors that were just closed.
            retries = [start_dial(full.getsockname()[1]) for _ in range(4)]
            with suppress(TimeoutError):
                async with asyncio.timeout(0.05):
                    await asyncio.gather(*retries, return_exceptions=True)
            async with asyncio.timeout(5):
                with suppress(ConnectionError):
                    transport, _ = await serving
                    await reader.read()
                    transport.abort()


def test_an_abandoned_dial_hangs_up_and_spares_the_next(tmp_path):
    # In a process of its own, since libuv aborts when it is left to watch a closed descriptor.
    ran = subprocess.run([sys.executable, __file__, tmp_path], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")


if __name__ == "__main__":
    eventloop.run(give_up_at_each_step(Path(sys.argv[1])))


def test_a_server_that_hangs_up_in_the_handshake_prints_no_traceback(fleet):
    fleet.start_server()
    fleet.server.stop()
    host, port = fleet.api_address.split(":")
    with socket.create_server((host, int(port))) as listener:

        def hang_up():
            with listener.accept()[0] as peer:
                peer.recv(65536)

        threading.Thread(target=hang_up, daemon=True).start()
        done = fleet.cli("agents", "list")
    assert done.returncode == 1
    assert b"Cannot reach" in done.stderr
    assert b"Traceback" not in done.stderr
