"""Reading and renewing the agent's certificate.

The running agent has no X.509 parser. It learns what a certificate says, and whether a server
would take it, by showing it to itself in a handshake in memory.
"""

import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from consortium.agent.identity import KEY_FILE, Identity, change_record
from consortium.errors import InvalidRequestError, UnreachableError
from consortium.link.socket import HandshakeClosedError
from consortium.protocol.messages import Renewal, how_to_rejoin
from consortium.support.files import explained, write_private
from consortium.support.tls import (
    OTHER_AUTHORITY,
    clock_reading,
    listening_context,
    shake_hands,
    unverified_context,
    utc_time,
)

_BEGIN = b"-----BEGIN CERTIFICATE-----"
_NO_CHECK_TIME = 0x200000  # From OpenSSL's x509_vfy.h.


def renew(identity: Identity, renewal: Renewal) -> None:
    """Replace the certificate, and the CA if that is new. A failure leaves a working pair."""
    path = identity.folder / KEY_FILE
    with explained(f"read {path}"):
        key, _, _ = path.read_bytes().partition(_BEGIN)

    def check(staged: Path) -> None:
        try:
            subject = _show(staged, renewal.ca)["subject"]
        except (ssl.SSLError, ValueError, TypeError) as error:
            cause = getattr(error, "verify_message", "it is malformed, or for another key")
            raise InvalidRequestError(f"It is no good: {cause}; {clock_reading()}.") from None
        if subject != ((("commonName", identity.agent_id),),):
            raise InvalidRequestError("It names another agent.")
        # The CA goes first: a server that sees the new certificate takes it that we have both.
        if renewal.ca != identity.ca_pem:
            change_record(identity.folder, ca_pem=renewal.ca)

    write_private(path, key + renewal.certificate.encode(), check)


def expiry(identity: Identity) -> float | None:
    """None for a certificate of the old CA, which a renewal that was cut short leaves."""
    with suppress(OSError):
        shown = _show(identity.folder / KEY_FILE, identity.ca_pem, _NO_CHECK_TIME)
        return ssl.cert_time_to_seconds(shown["notAfter"])
    return None


def describe(identity: Identity) -> str:
    """What follows "the certificate"."""
    if (end := expiry(identity)) is None:
        return "is not from the CA that this agent trusts, and is renewed when it next connects"
    if end > time.time():
        return f"is valid until {utc_time(end)}"
    return f"expired at {utc_time(end)}; unless this host's clock is wrong, {_rejoin(identity)}"


def explain_failure(identity: Identity, error: UnreachableError) -> str:
    """Why a dial failed. A server that refuses our certificate closes without a word."""
    if isinstance(cause := error.__cause__, ssl.SSLCertVerificationError):
        retired = cause.verify_code in OTHER_AUTHORITY
        return f"{error}; if the CA was retired, {_rejoin(identity)}" if retired else str(error)
    unheard = cause is None or isinstance(cause, ConnectionRefusedError)
    if unheard and not isinstance(error, HandshakeClosedError):
        # No certificate was shown, and a look at ours costs as much as a connection.
        return str(error)
    if (end := expiry(identity)) is not None and end <= time.time():
        return f"{error}; this host's certificate {describe(identity)}"
    if isinstance(error, HandshakeClosedError):
        return (
            f"{error}; if that goes on, it refuses this host's certificate, which "
            f"{describe(identity)}: look for clock skew, or else {_rejoin(identity)}"
        )
    return str(error)


def _rejoin(identity: Identity) -> str:
    return how_to_rejoin(identity.name, identity.folder)


def _show(path: Path, ca_pem: str, flags: int = 0) -> Any:
    """What a server that trusts `ca_pem` sees of the key and certificate in `path`."""
    server, client = listening_context(), unverified_context()
    server.verify_mode = ssl.CERT_REQUIRED
    server.verify_flags |= flags
    server.load_verify_locations(cadata=ca_pem)
    server.load_cert_chain(path)
    client.load_cert_chain(path)
    return shake_hands(server, client).getpeercert()
