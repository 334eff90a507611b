"""The invite: one word that tells a new agent where its server is and how to recognise it."""

import base64
import hashlib
import json
import re
import zlib
from dataclasses import dataclass, field
from typing import Self

from consortium.errors import InvalidRequestError

MAX_TOKEN_LENGTH = 8192

_PREFIX = "invite1_"
_CHECKSUM_BYTES = 4
_ONE_CERTIFICATE = r"\s*-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----\s*"


@dataclass(frozen=True)
class Invite:
    addresses: tuple[str, ...]
    ca_fingerprint: str
    secret: str = field(repr=False)
    replaces: str = ""
    """The id of the agent whose place it gives."""

    def encode(self) -> str:
        fields = [self.ca_fingerprint, self.secret, self.replaces, *self.addresses]
        body = json.dumps(fields, separators=(",", ":")).encode()
        return _PREFIX + base64.urlsafe_b64encode(body + _checksum(body)).decode().rstrip("=")

    @classmethod
    def decode(cls, token: str) -> Self:
        """Errors never quote the token, since most of a damaged one is still a secret."""
        token = token.strip()
        if not token.startswith(_PREFIX) or len(token) > MAX_TOKEN_LENGTH:
            raise InvalidRequestError(
                f"That is not an invite. An invite is one word that starts with {_PREFIX}; "
                "`consortium invite` prints one."
            )
        try:
            packed = base64.urlsafe_b64decode(token.removeprefix(_PREFIX) + "==")
            body, checksum = packed[:-_CHECKSUM_BYTES], packed[-_CHECKSUM_BYTES:]
            fields = json.loads(body) if checksum == _checksum(body) else None
        except (ValueError, RecursionError):
            fields = None
        match fields:
            case [ca, secret, replaces, *addresses] if all(isinstance(f, str) for f in fields):
                return cls(tuple(addresses), ca, secret, replaces)
        raise InvalidRequestError("The invite is cut short or mistyped. Copy it again, whole.")


def fingerprint(ca_pem: str) -> str:
    """The certificate's SHA-256, in hex.

    Anything but exactly one certificate is refused: a second one, riding behind the pinned one,
    would be trusted along with it.
    """
    refusal = InvalidRequestError("The CA's certificate is not a single PEM certificate.")
    found = re.fullmatch(_ONE_CERTIFICATE, ca_pem, re.ASCII)
    if found is None:
        raise refusal
    try:
        der = base64.b64decode("".join(found[1].split()), validate=True)
    except ValueError:
        raise refusal from None
    return hashlib.sha256(der).hexdigest()


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)
