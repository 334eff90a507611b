"""The server's own certificate authority.

The keys folder holds:

    ca-key.pem   all that the CA is, in one file so that a crash cannot part it
    ca.pem       the certificate alone, for clients
    server.pem   the server's key and certificate, kept until it is due for renewal

A rotation has the old CA sign the new one's key, and then forgets the old key. The server shows
that *bridge* with its certificate, so a peer that knows either CA can verify it.
"""

import secrets
import ssl
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Self

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from consortium.errors import ConsortiumError
from consortium.protocol import records
from consortium.protocol.invites import fingerprint
from consortium.server.certificates.building import (
    BACKDATE,
    common_name_of,
    draft_certificate,
    host_name,
    pem_of,
    requested_key,
    subject_named,
)
from consortium.server.certificates.credential import Credential
from consortium.server.settings import RENEWAL_SHARE, Certificates
from consortium.support.files import explained, make_private_folder, write_private
from consortium.support.keys import new_key, private_pem
from consortium.support.tls import SERVER_NAME, listening_context

CA_LIFETIME = timedelta(days=20 * 365)

_CA_KEY_FILE = "ca-key.pem"
_CA_FILE = "ca.pem"
_SERVER_FILE = "server.pem"
_DAMAGE = (ValueError, TypeError, InvalidSignature, UnsupportedAlgorithm, x509.InvalidVersion)

_Key = ec.EllipticCurvePrivateKey
_Old = list[x509.Certificate]
"""The old CA and the bridge, or nothing."""


class Authority:
    def __init__(self, folder: Path, lifetimes: Certificates) -> None:
        self.lifetimes = lifetimes
        self.ca_path = folder.absolute() / _CA_FILE
        self._folder = folder
        with explained(f"read {folder / _CA_KEY_FILE}"):
            self._adopt((folder / _CA_KEY_FILE).read_bytes())

    @classmethod
    def open(cls, keys_folder: Path, lifetimes: Certificates | None = None) -> Self:
        """Load the CA, or make it at first start. The caller holds the data folder's lock."""
        make_private_folder(keys_folder)
        key_path = keys_folder / _CA_KEY_FILE
        if not key_path.exists():
            if any((keys_folder / name).exists() for name in (_CA_FILE, _SERVER_FILE)):
                raise _lost(key_path, "missing")
            write_private(key_path, _joined(*_new_ca(), []))
        authority = cls(keys_folder, lifetimes or Certificates())
        authority.publish()
        return authority

    def issue_agent(self, agent_id: str, csr_pem: str) -> str:
        """Certify the request's key as `agent_id`. Nothing else in the request is believed."""
        return self._issue_agent(agent_id, requested_key(csr_pem))

    def renew_agent(self, held: Credential) -> str:
        key = serialization.load_der_public_key(held.key)
        assert isinstance(key, ec.EllipticCurvePublicKey)
        return self._issue_agent(held.agent_id, key)

    def server_context(self, hosts: Sequence[str], *, ask_client: bool) -> ssl.SSLContext:
        """With `ask_client` a peer shows a certificate of ours or, to enrol, none at all."""
        context = listening_context()
        if ask_client:
            context.verify_mode = ssl.CERT_OPTIONAL
        self.equip(context, hosts)
        return context

    def equip(self, context: ssl.SSLContext, hosts: Sequence[str]) -> float:
        """Give a server's context a certificate for new connections, and say when it was issued.

        The last one serves while it is good, since a browser's exception is for that one alone.
        A context cannot forget a CA, so whoever admits an agent must look at `issuers` too.
        """
        everywhere = (SERVER_NAME, "localhost", "127.0.0.1", "::1")
        names = list(dict.fromkeys(map(host_name, (*everywhere, *hosts))))
        path = self._folder / _SERVER_FILE
        if (issued_at := self._still_good_since(path, names)) is None:
            key, issued_at = new_key(), time.time()
            purpose, lifetime = ExtendedKeyUsageOID.SERVER_AUTH, self.lifetimes.server_lifetime
            leaf = self._issue(SERVER_NAME, key.public_key(), names, purpose, lifetime)
            write_private(path, private_pem(key) + (leaf + self.chain_pem).encode())
        context.load_cert_chain(path)
        context.load_verify_locations(cadata="".join(self.trusted_pems))
        return issued_at

    def is_fresh(self, issued_at: float) -> bool:
        """Of the server's certificate. An age below zero means that the clock was set back."""
        return 0 <= time.time() - issued_at < self.lifetimes.server_lifetime * RENEWAL_SHARE

    def _still_good_since(self, path: Path, names: list[x509.GeneralName]) -> float | None:
        try:
            data = path.read_bytes()
            key = serialization.load_pem_private_key(data, password=None)
            leaf, chain = x509.load_pem_x509_certificates(data)
            leaf.verify_directly_issued_by(self._certificate)
        except (OSError, *_DAMAGE):
            return None
        issued_at = (leaf.not_valid_before_utc + BACKDATE).timestamp()
        lifetime = leaf.not_valid_after_utc.timestamp() - issued_at
        named = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        good = (
            key.public_key() == leaf.public_key()
            and pem_of(chain) == self.chain_pem
            and set(named) == set(names)
            and abs(lifetime - self.lifetimes.server_lifetime) < 1
            and self.is_fresh(issued_at)
        )
        return issued_at if good else None

    def rotated(self) -> bytes:
        """The key file with a new CA, to `install`."""
        key, certificate = _new_ca()
        draft = draft_certificate(certificate.subject, key.public_key(), CA_LIFETIME, is_ca=True)
        return _joined(key, certificate, [self._certificate, self._sign(draft)])

    def retired(self) -> bytes:
        """The key file without the old CA, to `install`."""
        return _joined(self._key, self._certificate, [])

    def install(self, whole: bytes) -> None:
        write_private(self._folder / _CA_KEY_FILE, whole)
        self._adopt(whole)

    def describe(self) -> tuple[records.CertificateAuthority, records.CertificateAuthority | None]:
        """The CA, and the old one if that is still trusted."""
        return _record(self._certificate), _record(self._old[0]) if self._old else None

    def publish(self) -> None:
        with suppress(OSError):
            if self.ca_path.read_bytes() == self.ca_pem.encode():
                return
        write_private(self.ca_path, self.ca_pem.encode())

    def _adopt(self, whole: bytes) -> None:
        key, certificate, old = _parted(whole, self._folder / _CA_KEY_FILE)
        self.whole = whole
        self._key, self._certificate, self._old = key, certificate, old
        trusted = [certificate, *old[:1]]
        self.ca_pem = pem_of(certificate)
        self.ca_fingerprint = fingerprint(self.ca_pem)
        self.issuer = common_name_of(certificate.subject)
        self.issuers = {common_name_of(each.subject) for each in trusted}
        self.trusted_pems = [pem_of(each) for each in trusted]
        self.chain_pem = pem_of(old[1] if old else certificate)

    def _issue_agent(self, agent_id: str, key: ec.EllipticCurvePublicKey) -> str:
        name = x509.UniformResourceIdentifier(f"urn:consortium:agent:{agent_id}")
        lifetime = self.lifetimes.agent_lifetime
        return self._issue(agent_id, key, [name], ExtendedKeyUsageOID.CLIENT_AUTH, lifetime)

    def _issue(
        self,
        common_name: str,
        key: ec.EllipticCurvePublicKey,
        names: list[x509.GeneralName],
        purpose: x509.ObjectIdentifier,
        lifetime: float,
    ) -> str:
        draft = (
            draft_certificate(
                subject_named(common_name), key, timedelta(seconds=lifetime), is_ca=False
            )
            .add_extension(x509.SubjectAlternativeName(names), critical=False)
            .add_extension(x509.ExtendedKeyUsage([purpose]), critical=False)
        )
        return pem_of(self._sign(draft))

    def _sign(self, draft: x509.CertificateBuilder) -> x509.Certificate:
        issuer_id = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        draft = draft.issuer_name(self._certificate.subject)
        return draft.add_extension(issuer_id, critical=False).sign(self._key, hashes.SHA256())


def trusts(keys_folder: Path, ca_pem: str) -> bool:
    """Whether `ca_pem` is this server's CA or its old one. It writes nothing, so needs no lock."""
    if not (keys_folder / _CA_KEY_FILE).exists():
        return False
    return ca_pem in Authority(keys_folder, Certificates()).trusted_pems


def _new_ca() -> tuple[_Key, x509.Certificate]:
    key = new_key()
    # A name of its own lets a peer tell another server's CA from a bad signature.
    subject = subject_named(f"Consortium CA {secrets.token_hex(4)}")
    draft = draft_certificate(subject, key.public_key(), CA_LIFETIME, is_ca=True).issuer_name(
        subject
    )
    return key, draft.sign(key, hashes.SHA256())


def _joined(key: _Key, certificate: x509.Certificate, old: _Old) -> bytes:
    # Its own certificate comes last, so that a file cut anywhere fails to load.
    return private_pem(key) + "".join(map(pem_of, [*old, certificate])).encode()


def _parted(data: bytes, path: Path) -> tuple[_Key, x509.Certificate, _Old]:
    try:
        key = serialization.load_pem_private_key(data, password=None)
        *old, certificate = x509.load_pem_x509_certificates(data)
        certificate.verify_directly_issued_by(certificate)
        if old:
            previous, bridge = old
            bridge.verify_directly_issued_by(previous)
    except _DAMAGE:
        raise _lost(path, "damaged") from None
    if isinstance(key, _Key) and key.public_key() == certificate.public_key():
        return key, certificate, old
    raise _lost(path, "damaged")


def _record(certificate: x509.Certificate) -> records.CertificateAuthority:
    name, pem = common_name_of(certificate.subject), pem_of(certificate)
    return records.CertificateAuthority(
        name, fingerprint(pem), certificate.not_valid_after_utc, pem
    )


def _lost(path: Path, how: str) -> ConsortiumError:
    return ConsortiumError(
        f"The CA's key file {path} is {how}. Restore it from a backup. "
        f"Deleting {path.parent} makes a new CA, and every agent must then enrol again."
    )
