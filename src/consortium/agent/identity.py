"""Who this agent is and which server it belongs to.

    identity.pem    the private key and, once enrolled, its certificate
    identity.toml   the rest; written last, so that its presence means a finished enrolment
    rejoin/         the same two, while an enrolment that replaces this one is under way

Only enrolment loads `cryptography`. The running agent does without, to stay small.
"""

import ssl
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import msgspec

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, NotFoundError
from consortium.support.files import explained, make_private_folder, write_private
from consortium.support.tls import client_context
from consortium.support.toml_files import convert_table, parse_toml, read_text, write_toml

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey

# The version of everything in the agent's folder.
FOLDER_FORMAT = 1
KEY_FILE = "identity.pem"
RECORD_FILE = "identity.toml"
REJOIN_FOLDER = "rejoin"


class _Record(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    format: int
    agent_id: str
    name: str
    addresses: Annotated[list[str], msgspec.Meta(min_length=1)]
    proxy: str | None = None
    # Required and last, so that a file cut anywhere fails to load.
    ca_pem: str


@dataclass(frozen=True)
class Identity:
    folder: Path
    agent_id: str
    name: str
    addresses: list[str]
    proxy: str | None = field(repr=False)  # may hold a password
    ca_pem: str = field(repr=False)

    @classmethod
    def load(cls, folder: Path) -> Self:
        if not is_enrolled(folder):
            raise NotFoundError(
                f"No agent is enrolled in {folder}. Get a token from `consortium invite`, "
                f"then run `consortium-agent enroll TOKEN --data {folder}`."
            )
        identity = cls.as_recorded(folder)
        identity.tls_context()
        return identity

    @classmethod
    def as_recorded(cls, folder: Path) -> Self:
        """With no look at the key, which may be damaged."""
        record = _read_record(folder)
        return cls(
            folder, record.agent_id, record.name, record.addresses, record.proxy, record.ca_pem
        )

    def tls_context(self) -> ssl.SSLContext:
        """Dial with this and `server_hostname=SERVER_NAME`."""
        try:
            context = client_context(self.ca_pem)
        except (ssl.SSLError, ValueError, TypeError):
            raise _damaged(f"The CA in {self.folder / RECORD_FILE} is damaged.") from None
        path = self.folder / KEY_FILE
        with explained(f"read {path}"):
            try:
                context.load_cert_chain(path)
            except (ssl.SSLError, FileNotFoundError):
                raise _damaged(f"{path} is damaged or missing.") from None
        return context


def is_enrolled(folder: Path) -> bool:
    with explained(f"look into {folder}"):
        return (folder / RECORD_FILE).exists()


def signing_request(folder: Path) -> str:
    """A request for this agent's key, which is made once: a cut enrolment can be tried again."""
    from cryptography import x509
    from cryptography.hazmat.primitives import hashes, serialization

    from consortium.support.keys import new_key, private_pem

    make_private_folder(folder)
    if not is_enrolled(folder) and not (folder / KEY_FILE).exists():
        write_private(folder / KEY_FILE, private_pem(new_key()))
    draft = x509.CertificateSigningRequestBuilder().subject_name(x509.Name([]))
    request = draft.sign(_read_key(folder), hashes.SHA256())
    return request.public_bytes(serialization.Encoding.PEM).decode()


def save_identity(
    folder: Path,
    *,
    agent_id: str,
    name: str,
    addresses: Sequence[str],
    proxy: str | None,
    ca_pem: str,
    certificate_pem: str,
) -> Identity:
    """Finish the enrolment that `signing_request` began."""
    from cryptography import x509

    from consortium.support.keys import private_pem

    key = _read_key(folder)
    try:
        certified = x509.load_pem_x509_certificate(certificate_pem.encode()).public_key()
    except ValueError:
        certified = None
    if certified != key.public_key():
        raise InvalidRequestError("The server sent no certificate for this agent's key.")
    write_private(folder / KEY_FILE, private_pem(key) + certificate_pem.encode())
    record = _Record(
        format=FOLDER_FORMAT,
        agent_id=agent_id,
        name=name,
        addresses=list(addresses),
        proxy=proxy,
        ca_pem=ca_pem,
    )
    write_toml(folder / RECORD_FILE, record)
    return Identity.load(folder)


def change_record(folder: Path, **changes: object) -> None:
    write_toml(folder / RECORD_FILE, msgspec.structs.replace(_read_record(folder), **changes))


def _read_record(folder: Path) -> _Record:
    path = folder / RECORD_FILE
    try:
        table = parse_toml(read_text(path), path)
        # Before the keys are checked, since a newer format may have others.
        if isinstance(found := table.get("format"), int) and found > FOLDER_FORMAT:
            raise ConflictError(
                f"{folder} was written by a newer agent (format {found}; this one reads "
                f"{FOLDER_FORMAT}). Upgrade consortium-agent."
            )
        return convert_table(table, _Record, path)
    except InvalidRequestError as error:
        raise _damaged(str(error)) from None


def _read_key(folder: Path) -> "EllipticCurvePrivateKey":
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    path = folder / KEY_FILE
    with explained(f"read {path}"):
        try:
            key = load_pem_private_key(path.read_bytes(), password=None)
        except (ValueError, TypeError, UnsupportedAlgorithm, FileNotFoundError):
            key = None
    if not isinstance(key, EllipticCurvePrivateKey):
        raise _damaged(f"{path} is damaged or missing.")
    return key


def _damaged(what: str) -> ConsortiumError:
    return ConsortiumError(
        f"{what} Restore the agent's identity from a backup, or run `consortium-agent leave` "
        "and enrol again."
    )
