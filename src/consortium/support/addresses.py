"""Network addresses as people write them: HOST:PORT, with an IPv6 host in brackets."""

import re
from ipaddress import IPv6Address, ip_address
from typing import NamedTuple

from consortium.errors import InvalidRequestError

_FORM = r"(?:\[(?P<ipv6>[\w:.%-]+)\]|(?P<name>\w[\w.-]{0,252})):(?P<port>[0-9]{1,5})"


class Address(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def parse_address(text: str) -> Address:
    """Port 0 is accepted: to a listener it means any free port."""
    parts = re.fullmatch(_FORM, text.strip())
    if parts is None:
        raise InvalidRequestError(
            f"{text!r} is not an address. Write HOST:PORT, like 10.0.0.5:8443 or [::1]:8443."
        )
    if int(parts["port"]) > 65535:
        raise InvalidRequestError(f"The port in {text!r} is past 65535.")
    try:
        host = str(IPv6Address(parts["ipv6"])) if parts["ipv6"] else _ascii_name(parts["name"])
    except ValueError:
        raise InvalidRequestError(f"The host in {text!r} is no name or IP address.") from None
    return Address(host, int(parts["port"]))


def _ascii_name(name: str) -> str:
    return name.encode("idna").decode()


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
