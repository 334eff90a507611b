"""A certificate for the API that the operator supplies, and replaces by writing its files."""

import logging
import ssl
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.support.files import explained, write_private
from consortium.support.tls import client_context, listening_context, shake_hands
from consortium.support.toml_files import read_text

PIN_FILE = "api.pem"

log = logging.getLogger("consortium.certificates")


class SuppliedCertificate:
    server_name: str
    """A name that the certificate holds."""

    def __init__(
        self, certificate: Path, key: Path, keys_folder: Path, reloaded: Callable[[], None]
    ) -> None:
        self.context = listening_context()
        self.pin_path = keys_folder / PIN_FILE
        """The certificate alone. The administrator's profile trusts it, whoever issued it."""
        self._certificate, self._key = certificate, key
        self._reloaded = reloaded
        self._algorithm: x509.ObjectIdentifier | None = None
        self._problem = ""
        self._load(self._read())

    def reload_if_changed(self) -> None:
        try:
            if (texts := self._read()) != self._loaded:
                self._load(texts)
                self._reloaded()
                log.info("The API has taken up the new certificate in %s.", self._certificate)
        except ConsortiumError as error:
            if str(error) != self._problem:
                log.error("The API keeps its present certificate. %s", error)
            self._problem = str(error)
        else:
            self._problem = ""

    def _read(self) -> tuple[str, str]:
        return read_text(self._certificate), read_text(self._key)

    def _load(self, texts: tuple[str, str]) -> None:
        leaf, name = self._parse(texts[0])
        if self._algorithm not in (None, leaf.public_key_algorithm_oid):
            # OpenSSL holds one certificate for each kind of key, and would still show the old.
            raise InvalidRequestError(
                f"{self._certificate} is for another kind of key. Restart the server to use it."
            )
        pin = leaf.public_bytes(Encoding.PEM)
        # A load that fails spoils its context, so copies that cannot change are tried first.
        folder = self.pin_path.parent
        with explained(f"write in {folder}"), tempfile.TemporaryDirectory(dir=folder) as staging:
            chain, key = Path(staging, "chain"), Path(staging, "key")
            chain.write_bytes(texts[0].encode())
            key.write_bytes(texts[1].encode())
            self._try(chain, key, pin.decode(), name)
            write_private(self.pin_path, pin)
            self.context.load_cert_chain(chain, key)
        self._loaded, self._algorithm, self.server_name = texts, leaf.public_key_algorithm_oid, name

    def _parse(self, text: str) -> tuple[x509.Certificate, str]:
        try:
            leaf = x509.load_pem_x509_certificates(text.encode())[0]
            names = leaf.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
            hosts = names.get_values_for_type(x509.DNSName)
            host = str((hosts or names.get_values_for_type(x509.IPAddress))[0])
        except (ValueError, x509.InvalidVersion):
            problem = "is not a PEM certificate"
        except (x509.ExtensionNotFound, IndexError):
            problem = "names no host: its first certificate needs a subjectAltName"
        else:
            return leaf, host.replace("*", "consortium")
        raise InvalidRequestError(f"{self._certificate} {problem}.")

    def _try(self, chain: Path, key: Path, pin: str, name: str) -> None:
        trial = listening_context()
        try:
            trial.load_cert_chain(chain, key, password=self._refuse_passphrase)
            shake_hands(trial, client_context(pin), name)
        except ssl.SSLCertVerificationError as error:
            problem = f"{self._certificate} cannot be used: {error.verify_message}."
        except ssl.SSLError as error:
            if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
                problem = f"{self._key} is not the key of the first certificate in "
                problem += f"{self._certificate}."
            elif error.reason:
                problem = f"{self._certificate} and its key cannot be used: {error.reason}."
            else:
                problem = f"{self._key} is not a PEM private key."
        else:
            return
        raise InvalidRequestError(problem)

    def _refuse_passphrase(self) -> NoReturn:
        raise InvalidRequestError(f"{self._key} has a passphrase. Give a key that has none.")
