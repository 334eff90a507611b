"""The server's own certificate authority.

The keys folder holds:

    ca-key.pem   the CA's key and certificate, in one file so that a crash cannot part them
    ca.pem       the certificate alone, for clients
    server.pem   the server's key and certificate, made anew for each listener at each start
"""

import ipaddress
import secrets
import ssl
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.protocol.invites import fingerprint
from consortium.support.files import explained, make_private_folder, write_private
from consortium.support.keys import new_key, private_pem
from consortium.support.tls import SERVER_NAME

CA_LIFETIME = timedelta(days=20 * 365)
LEAF_LIFETIME = timedelta(days=365)
# Covers a clock that was set to local time as if it were UTC.
BACKDATE = timedelta(days=1)
MAX_REQUEST_LENGTH = 8192

_CA_KEY_FILE = "ca-key.pem"
_CA_FILE = "ca.pem"
_SERVER_FILE = "server.pem"


class Authority:
    def __init__(
        self, folder: Path, key: ec.EllipticCurvePrivateKey, certificate: x509.Certificate
    ) -> None:
        self._folder = folder
        self._key = key
        self._certificate = certificate
        self.ca_path = folder.absolute() / _CA_FILE
        self.ca_pem = _pem(certificate)
        self.ca_fingerprint = fingerprint(self.ca_pem)

    @classmethod
    def open(cls, keys_folder: Path) -> Self:
        """Load the CA, or make it at first start. The caller holds the data folder's lock."""
        make_private_folder(keys_folder)
        key_path = keys_folder / _CA_KEY_FILE
        if not key_path.exists():
            if any((keys_folder / name).exists() for name in (_CA_FILE, _SERVER_FILE)):
                raise _lost(key_path, "missing")
            write_private(key_path, _new_ca())
        authority = cls(keys_folder, *_load_ca(key_path))
        authority._publish()
        return authority

    def issue_agent(self, agent_id: str, csr_pem: str) -> str:
        """Certify the request's key as `agent_id`. Nothing else in the request is believed."""
        name = x509.UniformResourceIdentifier(f"urn:consortium:agent:{agent_id}")
        key = _requested_key(csr_pem)
        return self._issue(agent_id, key, [name], ExtendedKeyUsageOID.CLIENT_AUTH)

    def server_context(self, hosts: Sequence[str], *, ask_client: bool) -> ssl.SSLContext:
        """With `ask_client` a peer shows a certificate of ours or, to enrol, none at all."""
        key = new_key()
        names = dict.fromkeys(
            _host_name(host) for host in (SERVER_NAME, "localhost", "127.0.0.1", "::1", *hosts)
        )
        leaf = self._issue(
            SERVER_NAME, key.public_key(), list(names), ExtendedKeyUsageOID.SERVER_AUTH
        )
        path = self._folder / _SERVER_FILE
        write_private(path, private_pem(key) + (leaf + self.ca_pem).encode())

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.minimum_version = ssl.TLSVersion.TLSv1_3
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        # A resumed session would skip the check of the client's certificate.
        context.num_tickets = 0
        context.load_cert_chain(path)
        if ask_client:
            context.verify_mode = ssl.CERT_OPTIONAL
            context.load_verify_locations(cadata=self.ca_pem)
        return context

    def _publish(self) -> None:
        if not self.ca_path.exists():
            write_private(self.ca_path, self.ca_pem.encode())
        with explained(f"read {self.ca_path}"):
            published = self.ca_path.read_bytes()
        if published.split() != self.ca_pem.encode().split():
            raise ConsortiumError(
                f"{self.ca_path} is damaged: it does not match {_CA_KEY_FILE}. "
                "Delete it, and the next start writes it again."
            )

    def _issue(
        self,
        common_name: str,
        key: ec.EllipticCurvePublicKey,
        names: list[x509.GeneralName],
        purpose: x509.ObjectIdentifier,
    ) -> str:
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return _pem(
            _draft(_subject(common_name), key, is_ca=False)
            .issuer_name(self._certificate.subject)
            .add_extension(issuer_id, critical=False)
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
            .sign(self._key, hashes.SHA256())
        )


def agent_id_of(peercert: Mapping[str, Any] | None) -> str | None:
    """The agent that `getpeercert()` names, or None for a peer that showed no certificate."""
    subject = peercert.get("subject", ()) if peercert else ()
    return next((value for part in subject for key, value in part if key == "commonName"), None)


def _new_ca() -> bytes:
    key = new_key()
    # A name of its own lets a peer tell another server's CA from a bad signature.
    subject = _subject(f"Consortium CA {secrets.token_hex(4)}")
    draft = _draft(subject, key.public_key(), is_ca=True).issuer_name(subject)
    return private_pem(key) + _pem(draft.sign(key, hashes.SHA256())).encode()


def _load_ca(path: Path) -> tuple[ec.EllipticCurvePrivateKey, x509.Certificate]:
    with explained(f"read {path}"):
        data = path.read_bytes()
    try:
        key = serialization.load_pem_private_key(data, password=None)
        certificate = x509.load_pem_x509_certificate(data)
        certificate.verify_directly_issued_by(certificate)
    except (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion):
        raise _lost(path, "damaged") from None
    if isinstance(key, ec.EllipticCurvePrivateKey) and key.public_key() == certificate.public_key():
        return key, certificate
    raise _lost(path, "damaged")


def _lost(path: Path, how: str) -> ConsortiumError:
    return ConsortiumError(
        f"The CA's key file {path} is {how}. Restore it from a backup. "
        f"Deleting {path.parent} makes a new CA, and every agent must then enrol again."
    )


def _requested_key(csr_pem: str) -> ec.EllipticCurvePublicKey:
    if len(csr_pem) > MAX_REQUEST_LENGTH:
        raise InvalidRequestError(f"The signing request is over {MAX_REQUEST_LENGTH} characters.")
    try:
        request = x509.load_pem_x509_csr(csr_pem.encode())
        key = request.public_key()
        if not (isinstance(key, ec.EllipticCurvePublicKey) and key.curve.name == "secp256r1"):
            problem = "is not for a P-256 key"
        elif not request.is_signature_valid:
            problem = "is not signed by its own key"
        else:
            return key
    except (ValueError, UnsupportedAlgorithm, x509.InvalidVersion):
        problem = "is not a PEM certificate request"
    raise InvalidRequestError(f"The signing request {problem}.")


def _draft(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, *, is_ca: bool
) -> x509.CertificateBuilder:
    now = datetime.now(UTC)
    usage = x509.KeyUsage(
        digital_signature=not is_ca,
        key_cert_sign=is_ca,
        crl_sign=is_ca,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        encipher_only=False,
        decipher_only=False,
    )
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - BACKDATE)
        .not_valid_after(now + (CA_LIFETIME if is_ca else LEAF_LIFETIME))
        .add_extension(x509.BasicConstraints(is_ca, 0 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def _host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.removesuffix(".").encode("idna").decode())


def _subject(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
