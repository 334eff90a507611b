"""The download area: copies of artifacts under readable names, for people on the server."""

import asyncio
import re
import tempfile
from pathlib import Path

from consortium.errors import ConflictError, InvalidRequestError
from consortium.protocol.records import Artifact
from consortium.server.artifacts.service import CHUNK, damaged
from consortium.server.artifacts.store import ArtifactStore
from consortium.support.files import explained, make_private_folder

_UNSAFE = re.compile(r"[^\w.+-]|^[.-]")


class DownloadArea:
    def __init__(self, root: Path, store: ArtifactStore) -> None:
        self._root = root.resolve()
        self._store = store

    async def export(self, artifact: Artifact, folder: str, agent: str) -> str:
        """Copy to FOLDER/AGENT/NAME, and return that path."""
        if not artifact.complete:
            raise ConflictError(f"The artifact {artifact.name!r} is not complete.")
        leaf = _UNSAFE.sub("_", artifact.name).encode()[:200].decode(errors="ignore")
        path = self.locate(folder) / agent / (leaf or artifact.id)
        await self._copy(artifact, path)
        return path.relative_to(self._root).as_posix()

    def locate(self, folder: str) -> Path:
        if "\0" in folder or not (path := (self._root / folder).resolve()).is_relative_to(
            self._root
        ):
            raise InvalidRequestError(
                f"{folder!r:.200} is outside the server's download area. Give a relative folder."
            )
        return path

    async def _copy(self, artifact: Artifact, path: Path) -> None:
        make_private_folder(self._root)
        with explained(f"write {path}"):
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as staging:
                staged = Path(staging, path.name)
                with staged.open("wb") as file:
                    for offset in range(0, artifact.size, CHUNK):
                        chunk = await self._store.read(artifact.id, offset, CHUNK)
                        await asyncio.to_thread(file.write, chunk)
                    if file.tell() < artifact.size:
                        raise damaged(artifact)
                await asyncio.to_thread(staged.replace, path)
