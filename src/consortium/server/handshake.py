"""Refusing a WebSocket before it opens, in words that our own clients show to their users."""

from picows import WSUpgradeRequest, WSUpgradeResponse, WSUpgradeResponseWithListener

from consortium.errors import ConflictError, ConsortiumError
from consortium.link.socket import ERROR_HEADER
from consortium.protocol.messages import VERSION, VERSION_HEADER


def check_version(request: WSUpgradeRequest) -> None:
    theirs = request.headers.get(VERSION_HEADER, "")
    if theirs != str(VERSION):
        number = int(theirs) if theirs.isascii() and theirs.isdigit() and len(theirs) < 9 else 0
        behind = "the server" if number > VERSION else "Consortium on this machine"
        raise ConflictError(
            f"The server speaks protocol version {VERSION}, not {number}. Upgrade {behind}."
        )


def refuse(error: ConsortiumError) -> WSUpgradeResponseWithListener:
    """The error's text goes into a header, so it must be the server's own."""
    headers = {ERROR_HEADER: f"{error.code} {error}"}
    response = WSUpgradeResponse.create_error_response(error.status, str(error).encode(), headers)
    return WSUpgradeResponseWithListener(response, None)
