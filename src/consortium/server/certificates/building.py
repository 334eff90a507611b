"""The parts of our certificates: requests, names, and the extensions that each one has."""

import ipaddress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

from consortium.errors import InvalidRequestError

# Covers a clock that was set to local time as if it were UTC.
BACKDATE = timedelta(days=1)
MAX_REQUEST_LENGTH = 8192


def requested_key(csr_pem: str) -> ec.EllipticCurvePublicKey:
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


def draft_certificate(
    subject: x509.Name, key: ec.EllipticCurvePublicKey, lifetime: timedelta, *, is_ca: bool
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
        .not_valid_after(now + lifetime)
        # A path of one, for the bridge.
        .add_extension(x509.BasicConstraints(is_ca, 1 if is_ca else None), critical=True)
        .add_extension(usage, critical=True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )


def host_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host.removesuffix(".").encode("idna").decode())


def subject_named(common_name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, common_name)])


def common_name_of(name: x509.Name) -> str:
    return name.rfc4514_string().removeprefix("CN=")


def pem_of(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()
