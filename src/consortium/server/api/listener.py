"""Serves HTTP with uvicorn's protocol in the server's own loop, and WebSockets with picows.

uvicorn's own WebSockets move a third as many bytes a second, and every transfer crosses one.
"""

import asyncio
import logging
import socket
import ssl
from functools import partial
from typing import Any

import aiofastnet
import uvicorn
from picows import WSAutoPingStrategy, WSListener, WSUpgradeRequest, WSUpgradeResponseWithListener
from picows.picows import WSProtocol  # type: ignore[attr-defined]
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from consortium.errors import ConsortiumError, NotFoundError
from consortium.link.socket import CONNECT_SECONDS
from consortium.protocol.calls import SOCKET_PATH
from consortium.protocol.limits import KIB, MAX_FRAME
from consortium.server.access.tokens import Tokens
from consortium.server.api.client_socket import ClientSocket
from consortium.server.api.operations import Api
from consortium.server.api.rest import make_app
from consortium.server.handshake import check_version, refuse

# Long, since a client's loop may be busy with its caller's own work.
_CLIENT_HEARTBEAT_SECONDS = 120.0


class _Upgrade(asyncio.Protocol):
    """What uvicorn hands an upgrade request to, and which hands it on to picows."""

    def __init__(self, route: Any, **_: object) -> None:
        # The arguments that `picows.ws_create_server` passes.
        self._protocol = WSProtocol(
            host_port=None,
            ws_path=None,
            is_client_side=False,
            ws_listener_factory=lambda request: route(request, self._address),
            logger=logging.getLogger("picows.server"),
            disconnect_on_exception=True,
            websocket_handshake_timeout=CONNECT_SECONDS,
            enable_auto_ping=True,
            auto_ping_idle_timeout=_CLIENT_HEARTBEAT_SECONDS,
            auto_ping_reply_timeout=_CLIENT_HEARTBEAT_SECONDS,
            auto_ping_strategy=WSAutoPingStrategy.PING_WHEN_IDLE,
            enable_auto_pong=True,
            max_frame_size=MAX_FRAME,
            extra_headers=None,
            read_buffer_init_size=16 * KIB,
        )

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport
        self._address = str((transport.get_extra_info("peername") or [""])[0])

    def data_received(self, data: bytes) -> None:
        self._transport.set_protocol(self._protocol)
        self._protocol.connection_made(self._transport)
        while data and not self._transport.is_closing():
            buffer = self._protocol.get_buffer(len(data))
            part, data = data[: len(buffer)], data[len(buffer) :]
            buffer[: len(part)] = part
            self._protocol.buffer_updated(len(part))


class ApiListener:
    _server: asyncio.Server

    def __init__(self, api: Api, tokens: Tokens) -> None:
        self._api = api
        self._tokens = tokens
        self._sockets: set[ClientSocket] = set()
        self._http = ServerState()
        self._closed = False

    async def listen(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        upgrade: Any = partial(_Upgrade, self._route)
        config = uvicorn.Config(
            make_app(self._api, self._tokens),
            ws=upgrade,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            interface="asgi3",
        )
        config.load()
        self._server = await aiofastnet.create_server(
            asyncio.get_running_loop(),
            lambda: HttpToolsProtocol(config, self._http, {}),
            sock=listener,
            ssl=context,
            ssl_handshake_timeout=CONNECT_SECONDS,
        )

    def close(self) -> None:
        self._closed = True
        self._server.close()
        for client in list(self._sockets):
            client.close()
        for connection in list(self._http.connections):
            connection.transport.abort()
        for request in self._http.tasks:
            request.cancel()

    def _route(
        self, request: WSUpgradeRequest, address: str
    ) -> WSListener | WSUpgradeResponseWithListener | None:
        if self._closed:
            return None
        try:
            if request.path != SOCKET_PATH.encode():
                raise NotFoundError("This port is the API's. Agents have a port of their own.")
            session = self._tokens.authenticate(request.headers.get("Authorization"), address)
            check_version(request)
        except ConsortiumError as error:
            return refuse(error)
        return ClientSocket(self._api, session, self._sockets)
