"""An agent's certificate, as far as the server needs to know it."""

import hashlib
import ssl
from dataclasses import dataclass
from typing import Self

from cryptography import x509
from cryptography.hazmat.primitives import serialization

from consortium.server.certificates.building import common_name_of


@dataclass(frozen=True, slots=True)
class Credential:
    """What an agent's certificate says."""

    agent_id: str
    key: bytes
    """DER. Far smaller than a loaded key, and each link keeps one."""
    issuer: str
    expires_at: float

    @classmethod
    def from_der(cls, der: bytes) -> Self:
        certificate = x509.load_der_x509_certificate(der)
        key = certificate.public_key().public_bytes(
            serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
        )
        expires_at = certificate.not_valid_after_utc.timestamp()
        return cls(
            common_name_of(certificate.subject), key, common_name_of(certificate.issuer), expires_at
        )

    @classmethod
    def from_pem(cls, pem: str) -> Self:
        return cls.from_der(ssl.PEM_cert_to_DER_cert(pem))

    @property
    def key_id(self) -> str:
        return hashlib.sha256(self.key).hexdigest()
