"""Binding the server's ports, and saying where they can be reached."""

import errno
import logging
import os
import socket
from collections.abc import Iterable

from consortium.errors import ConflictError, ConsortiumError
from consortium.support.addresses import Address, is_loopback

_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}

log = logging.getLogger(__name__)


def bind(address: Address, option: str) -> socket.socket:
    """Those who connect before the server is ready wait in the backlog."""
    try:
        family, kind, protocol, _, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        listener = socket.socket(family, kind, protocol)
        try:
            if os.name == "posix":
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(where)
            listener.listen()
        except OSError:
            listener.close()
            raise
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise ConflictError(
                f"The port {address} is already in use. Free it, or choose another with {option}."
            ) from None
        raise ConsortiumError(f"Cannot listen on {address}: {error.strerror}.") from None
    return listener


def bound_address(asked: Address, listener: socket.socket) -> Address:
    return Address(asked.host, listener.getsockname()[1])


def from_this_machine(address: Address) -> Address:
    return Address(_LOOPBACK_OF.get(address.host, address.host), address.port)


def from_elsewhere(address: Address) -> Address:
    return Address(socket.gethostname(), address.port) if address.host in _LOOPBACK_OF else address


def warn_if_out_of_reach(listening: Address, advertised: Iterable[Address]) -> None:
    if is_loopback(listening.host) and not all(is_loopback(each.host) for each in advertised):
        log.warning(
            "Invites name an address for other machines, but the agents' port listens only on %s. "
            "Unless a proxy passes them on, add --agent-listen 0.0.0.0:%d.",
            listening,
            listening.port,
        )
