"""Opening a WebSocket, or refusing one in words that our own clients show to their users."""

import logging
from collections.abc import Callable
from typing import Any

from picows import (
    WSAutoPingStrategy,
    WSUpgradeRequest,
    WSUpgradeResponse,
    WSUpgradeResponseWithListener,
)
from picows.picows import WSProtocol  # type: ignore[attr-defined]

from consortium import __version__
from consortium.errors import ConflictError, ConsortiumError
from consortium.link.socket import CONNECT_SECONDS, ERROR_HEADER
from consortium.protocol.limits import MAX_FRAME
from consortium.protocol.messages import VERSION, VERSION_HEADER


def websocket_protocol(
    route: Callable[[WSUpgradeRequest], object],
    read_buffer: int,
    heartbeat: dict[str, Any],
    max_frame: int = MAX_FRAME,
) -> Any:
    """What `picows.ws_create_server` makes for each connection that it accepts."""
    return WSProtocol(
        host_port=None,
        ws_path=None,
        is_client_side=False,
        ws_listener_factory=route,
        logger=logging.getLogger("picows.server"),
        disconnect_on_exception=True,
        websocket_handshake_timeout=CONNECT_SECONDS,
        auto_ping_strategy=WSAutoPingStrategy.PING_WHEN_IDLE,
        max_frame_size=max_frame,
        extra_headers=None,
        read_buffer_init_size=read_buffer,
        **heartbeat,
    )


def check_version(request: WSUpgradeRequest) -> None:
    theirs = request.headers.get(VERSION_HEADER, "")
    if theirs != str(VERSION):
        number = int(theirs) if theirs.isascii() and theirs.isdigit() and len(theirs) < 9 else 0
        remedy = "Upgrade the server, or downgrade" if number > VERSION else "Upgrade"
        raise ConflictError(
            f"The server speaks protocol version {VERSION}, not {number}. {remedy} the program "
            f"that dialled to Consortium {__version__}, and start it again."
        )


def refuse(error: ConsortiumError) -> WSUpgradeResponseWithListener:
    """The error's text goes into a header, so it must be the server's own."""
    headers = {ERROR_HEADER: f"{error.code} {error}"}
    response = WSUpgradeResponse.create_error_response(error.status, str(error).encode(), headers)
    return WSUpgradeResponseWithListener(response, None)
