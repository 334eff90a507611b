"""Where artifacts' bytes live. Every name here is an id that the server made.

All calls block. The service decides which of them are worth a thread.
"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol
from urllib.parse import urlsplit
from urllib.request import url2pathname

from consortium.errors import InvalidRequestError
from consortium.server.store.disk import DiskGuard
from consortium.support.files import make_private_folder, sync_folder


class ArtifactStore(Protocol):
    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        """Write at `offset`, which is the artifact's end."""

    def cut(self, artifact_id: str, size: int | None) -> int:
        """Create it if need be, drop all past `size`, and return its size."""

    def sync(self, artifact_id: str) -> None: ...
    def read(self, artifact_id: str, offset: int, size: int) -> bytes: ...
    def delete(self, artifact_id: str) -> None: ...
    def ids(self) -> Iterator[str]: ...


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
        (self._folder / artifact_id).unlink(missing_ok=True)

    def ids(self) -> Iterator[str]:
        return (path.name for path in self._folder.iterdir())


def open_store(url: str | None, data_folder: Path, reserve: int) -> ArtifactStore:
    if url is None:
        return FileStore(data_folder / "artifacts", reserve)
    parts = urlsplit(url)
    if parts.scheme != "file" or parts.netloc not in ("", "localhost") or not parts.path:
        raise InvalidRequestError(f"Artifacts cannot be kept at {url!r}. Write file:///A/FOLDER.")
    return FileStore(Path(url2pathname(parts.path)), reserve)
