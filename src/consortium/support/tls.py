"""TLS contexts, and handshakes that fail put into words."""

import ssl
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

# Agents verify this name whatever address they dial, so a server can move or sit behind NAT.
SERVER_NAME = "server.consortium.internal"

_RECORD = 16 * 1024 + 64
BUFFER_OPTIONS: dict[str, Any] = {
    # Each write then fits two of the kernel's packets of 64 KiB. TCP paces longer bursts with
    # timers, which cost a twelfth of a transfer's processor time.
    "ssl_outgoing_bio_size": 7 * _RECORD,
    # Under the 256 KiB that aiofastnet decrypts at a time. If uvicorn pauses it, what is left in
    # this buffer waits until the client sends more, which at the end of a body is never.
    "ssl_incoming_bio_size": 8 * _RECORD,
}
"""For each connection that aiofastnet makes or takes."""

# Verification results, from OpenSSL's x509_vfy.h.
_NOT_YET_VALID = 9
_EXPIRED = 10
OTHER_AUTHORITY = {2, 7, 18, 19, 20, 21}
_WRONG_PURPOSE = 26
_WRONG_NAME = {62, 64}


def client_context(ca_pem: str | None, identity: Path | None = None) -> ssl.SSLContext:
    """Trust `ca_pem` alone, or with None the system's store.

    `identity` is a PEM file with our own key and certificate.
    """
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    context.hostname_checks_common_name = False
    if ca_pem is None:
        context.load_default_certs()
    else:
        # What is trusted need not be a root: it may be the server's very certificate.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.load_verify_locations(cadata=ca_pem)
    if identity is not None:
        context.load_cert_chain(identity)
    return context


def unverified_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    return context


def listening_context() -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    # A resumed session would skip the check of the client's certificate.
    context.num_tickets = 0
    return context


def shake_hands(
    server: ssl.SSLContext, client: ssl.SSLContext, name: str | None = None
) -> ssl.SSLObject:
    """A handshake in memory. Returns the server's end, or raises what either end objects to."""
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    dialling = client.wrap_bio(down, up, server_hostname=name)
    answering = server.wrap_bio(up, down, server_side=True)
    for end in (dialling, answering, dialling):
        with suppress(ssl.SSLWantReadError):
            end.do_handshake()
    answering.do_handshake()
    return answering


def utc_time(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(seconds))


def clock_reading() -> str:
    return f"this host's clock reads {utc_time(time.time())}"


def explain_tls_error(error: BaseException) -> str:
    """Why a handshake with the server failed, as a clause to put after a colon."""
    code = getattr(error, "verify_code", None)
    reason = getattr(error, "reason", None) or ""
    clock = clock_reading()
    if code == _NOT_YET_VALID:
        return (
            f"the server's certificate is not yet valid, which means clock skew: {clock}; "
            "correct it or the server's"
        )
    if code == _EXPIRED:
        return (
            f"the server's certificate has expired, or there is clock skew: {clock}; "
            "if that is right, look at the server's clock and its log"
        )
    if code in OTHER_AUTHORITY:
        return (
            "the server's certificate comes from a different CA: this is another server, "
            "its CA was replaced, or a proxy intercepts TLS"
        )
    if code == _WRONG_PURPOSE:
        return "the peer's certificate is not a server's"
    if code in _WRONG_NAME:
        return "the server's certificate is not for this address; use one that it advertises"
    if reason.endswith("ALERT_CERTIFICATE_EXPIRED"):
        return "this host's certificate has expired by the server's clock; enrol it again"
    if reason.endswith("ALERT_BAD_CERTIFICATE"):
        return "the server refused this host's certificate; check the server for clock skew"
    if reason.endswith("ALERT_UNKNOWN_CA"):
        return "this host's certificate comes from a different CA than the server's"
    if reason in ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE"):
        return "the peer does not speak TLS; check the address and the port"
    return str(error) or "the peer closed the connection during the TLS handshake"
