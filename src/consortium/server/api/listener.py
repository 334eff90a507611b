"""Serves HTTP with uvicorn's protocol in the server's own loop, and WebSockets with picows.

uvicorn's own WebSockets move a third as many bytes a second, and every transfer crosses one.
"""

import asyncio
import socket
import ssl
from functools import partial
from typing import Any

import aiofastnet
import uvicorn
from picows import WSListener, WSUpgradeRequest, WSUpgradeResponseWithListener
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState

from consortium.errors import ConsortiumError, NotFoundError
from consortium.link.socket import CONNECT_SECONDS, heartbeat_options
from consortium.protocol.calls import SOCKET_PATH
from consortium.protocol.limits import KIB
from consortium.server.access.tokens import Tokens
from consortium.server.api.client_socket import ClientSocket
from consortium.server.api.operations import Api
from consortium.server.api.rest import make_app
from consortium.server.console.guard import browser_session
from consortium.server.console.mount import with_console
from consortium.server.console.task_socket import TASK_SOCKET_PATH, TaskSocket
from consortium.server.handshake import check_version, refuse, websocket_protocol
from consortium.support.tls import BUFFER_OPTIONS

# Long, since a client's loop may be busy with its caller's own work.
_CLIENT_HEARTBEAT_SECONDS = 120.0


class _Upgrade(asyncio.Protocol):
    """What uvicorn hands an upgrade request to, and which hands it on to picows."""

    def __init__(self, route: Any, **_: object) -> None:
        self._protocol = websocket_protocol(
            lambda request: route(request, self._address),
            16 * KIB,
            heartbeat_options(_CLIENT_HEARTBEAT_SECONDS) | {"enable_auto_pong": True},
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


class _Http(HttpToolsProtocol):
    def handle_websocket_upgrade(self) -> None:
        super().handle_websocket_upgrade()
        # Its parser refers back to it, which would keep the TLS buffers until a collection.
        del self.parser


class ApiListener:
    _server: asyncio.Server

    def __init__(self, api: Api, tokens: Tokens) -> None:
        self._api = api
        self._tokens = tokens
        self._sockets: set[ClientSocket] = set()
        self._browsers: set[TaskSocket] = set()
        self._http = ServerState()
        self._closed = False

    async def listen(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        upgrade: Any = partial(_Upgrade, self._route)
        config = uvicorn.Config(
            with_console(make_app(self._api, self._tokens), self._api, self._tokens),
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
            lambda: _Http(config, self._http, {}),
            sock=listener,
            ssl=context,
            ssl_handshake_timeout=CONNECT_SECONDS,
            **BUFFER_OPTIONS,
        )

    def close(self) -> None:
        self._closed = True
        self._server.close()
        self.drop_connections()

    def drop_connections(self) -> None:
        for client in list(self._sockets):
            client.close()
        for browser in list(self._browsers):
            browser.close()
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
            self._api.require_service()
            if watched := TASK_SOCKET_PATH.fullmatch(request.path):
                session = browser_session(self._tokens, request.headers, unsafe=True)
                return TaskSocket(self._api, session, watched[1].decode(), self._browsers)
            if request.path != SOCKET_PATH.encode():
                raise NotFoundError("This port is the API's. Agents have a port of their own.")
            session = self._tokens.authenticate(request.headers.get("Authorization"), address)
            check_version(request)
        except ConsortiumError as error:
            return refuse(error)
        return ClientSocket(self._api, session, self._sockets)
