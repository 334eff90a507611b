"""Where artifacts' bytes live. Every name here is an id that the server made.

All calls block. The service decides which of them are worth a thread.
"""

import hashlib
import logging
import math
import os
import re
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from consortium.errors import InvalidRequestError
from consortium.protocol.limits import MIB
from consortium.server.store.disk import DiskGuard
from consortium.support.files import explained, make_private_folder, sync_folder, write_private

ARTIFACTS_FOLDER = "artifacts"
ARTIFACT_ID = re.compile(r"[0-9a-f]{8}-[0-9a-f]{4}-5[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}")
_LOCATION_FILE = "artifacts-location"
"""In the data folder, when artifacts are kept elsewhere, so that a backup finds them."""
_CLAIM = ".consortium-server-"
"""Each server that keeps artifacts in a folder outside its own leaves such a file there."""

log = logging.getLogger("consortium.store")

_SLOW_TO_FREE = 128 * MIB


class ArtifactStore(Protocol):
    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        """Write at `offset`, which is the artifact's end."""

    def cut(self, artifact_id: str, size: int | None) -> int:
        """Create it if need be, drop all past `size`, and return its size."""

    def sync(self, artifact_id: str) -> None: ...
    def read(self, artifact_id: str, offset: int, size: int) -> bytes: ...
    def delete(self, artifact_id: str) -> None: ...
    def changed_at(self, artifact_id: str) -> float:
        """When it was last written; infinity if it is gone."""

    def own_ids(self) -> Iterator[str]:
        """Those that are stored, and that only this server can have made."""


class FileStore:
    """A file for each artifact. It is opened for each call, so idle ones hold no descriptor."""

    def __init__(self, folder: Path, reserve: int) -> None:
        make_private_folder(folder)
        self._folder = folder
        self._disk = DiskGuard(folder, reserve)
        self._unlisted: set[str] = set()

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        self._disk.claim(len(data))
        with (self._folder / artifact_id).open("r+b") as file:
            file.seek(offset)
            file.write(data)

    def cut(self, artifact_id: str, size: int | None) -> int:
        path = self._folder / artifact_id
        path.touch(0o600)
        self._unlisted.add(artifact_id)
        found = path.stat().st_size
        if size is None or size >= found:
            return found
        os.truncate(path, size)
        return size

    def sync(self, artifact_id: str) -> None:
        with (self._folder / artifact_id).open("r+b", buffering=0) as file:
            os.fsync(file.fileno())
        if artifact_id in self._unlisted:
            sync_folder(self._folder)
            self._unlisted.discard(artifact_id)

    def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        with (self._folder / artifact_id).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def delete(self, artifact_id: str) -> None:
        self._unlisted.discard(artifact_id)
        path = self._folder / artifact_id
        with suppress(FileNotFoundError):
            if os.name == "posix" and path.stat().st_size >= _SLOW_TO_FREE:
                # The name goes at once. Its blocks go at the close, which nobody need wait for.
                held = os.open(path, os.O_RDONLY)
                try:
                    path.unlink()
                finally:
                    threading.Thread(target=os.close, args=[held], daemon=True).start()
            else:
                path.unlink()

    def changed_at(self, artifact_id: str) -> float:
        try:
            return (self._folder / artifact_id).stat().st_mtime
        except FileNotFoundError:
            return math.inf

    def own_ids(self) -> Iterator[str]:
        if len(list(self._folder.glob(f"{_CLAIM}*"))) > 1:
            log.warning("Several servers have used %s, so its orphans stay.", self._folder)
            return
        with os.scandir(self._folder) as entries:
            for entry in entries:
                if ARTIFACT_ID.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    yield entry.name


def open_store(url: str | None, data_folder: Path, reserve: int) -> ArtifactStore:
    elsewhere = None if url is None else folder_at(url)
    store = FileStore(elsewhere or data_folder / ARTIFACTS_FOLDER, reserve)
    record_folder(data_folder, elsewhere)
    return store


def folder_at(url: str) -> Path:
    parts = urlsplit(url)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not parts.path:
        raise InvalidRequestError(f"Artifacts cannot be kept at {url!r}. Write file:///A/FOLDER.")
    return Path(url2pathname(parts.path)).absolute()


def record_folder(data_folder: Path, elsewhere: Path | None) -> None:
    if elsewhere is None:
        (data_folder / _LOCATION_FILE).unlink(missing_ok=True)
        return
    server = f"{socket.gethostname()} {data_folder.resolve()!a}"
    with explained(f"use {elsewhere} for artifacts"):
        (elsewhere / f"{_CLAIM}{hashlib.sha256(server.encode()).hexdigest()[:16]}").touch(0o600)
    if recorded_folder(data_folder) != elsewhere:
        write_private(data_folder / _LOCATION_FILE, bytes(elsewhere))


def recorded_folder(data_folder: Path) -> Path:
    """Where the server kept artifacts when it last ran."""
    record = data_folder / _LOCATION_FILE
    if record.exists():
        return Path(os.fsdecode(record.read_bytes()))
    return data_folder / ARTIFACTS_FOLDER
