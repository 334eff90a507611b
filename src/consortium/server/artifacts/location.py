"""Where a server keeps its artifacts, noted in its data folder for `backup` and `move`."""

import hashlib
import os
import socket
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from consortium.errors import ConflictError, InvalidRequestError
from consortium.support.files import explained, write_private

ARTIFACTS_FOLDER = "artifacts"

_LOCATION_FILE = "artifacts-location"
"""In the data folder, when artifacts are kept elsewhere."""
_CLAIM = ".consortium-server-"
"""Each server that keeps artifacts in a folder outside its own leaves such a file there."""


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
    if _recorded(data_folder) != str(elsewhere):
        write_private(data_folder / _LOCATION_FILE, bytes(elsewhere))


def is_shared(folder: Path) -> bool:
    """Whether several servers have kept artifacts there."""
    return len(list(folder.glob(f"{_CLAIM}*"))) > 1


def record_bucket(data_folder: Path, url: str) -> None:
    write_private(data_folder / _LOCATION_FILE, os.fsencode(url))


def recorded_folder(data_folder: Path) -> Path:
    """Where the server kept artifacts when it last ran."""
    location = _recorded(data_folder)
    if location is None:
        return data_folder / ARTIFACTS_FOLDER
    if not Path(location).is_absolute():
        raise ConflictError(
            f"This server keeps its artifacts at {location}, which a backup cannot include. "
            f"Stop the server and copy {data_folder}, and copy the artifacts with their own tools."
        )
    return Path(location)


def _recorded(data_folder: Path) -> str | None:
    record = data_folder / _LOCATION_FILE
    return os.fsdecode(record.read_bytes()) if record.exists() else None
