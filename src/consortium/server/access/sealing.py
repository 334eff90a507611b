"""Encrypts what a task with a secret stores, under a key that is not in the database."""

import os
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

from consortium.errors import ConsortiumError
from consortium.support.files import explained, write_private

_KEY_FILE = "secrets.key"
_KEY_BYTES = 32
_NONCE_BYTES = 12


class Sealer:
    def __init__(self, keys_folder: Path) -> None:
        path = keys_folder / _KEY_FILE
        if not path.exists():
            write_private(path, os.urandom(_KEY_BYTES))
        with explained(f"read {path}"):
            key = path.read_bytes()
        if len(key) != _KEY_BYTES:
            raise ConsortiumError(
                f"{path} is damaged. Restore it, or delete it and lose the unfinished tasks "
                "that have secrets."
            )
        self._key = key
        self._cipher = AESGCM(key)

    def derive(self, purpose: str) -> AESGCM:
        """A cipher whose key serves that purpose alone."""
        return AESGCM(HKDFExpand(SHA256(), _KEY_BYTES, purpose.encode()).derive(self._key))

    def seal(self, task_id: str, plain: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, task_id.encode())

    def open(self, task_id: str, sealed: bytes) -> bytes:
        nonce, body = sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:]
        try:
            return self._cipher.decrypt(nonce, body, task_id.encode())
        except InvalidTag:
            raise ConsortiumError(f"its secrets were not sealed with this {_KEY_FILE}") from None
