"""Artifacts as parts in a bucket. What is not yet synced waits in local scratch files."""

import asyncio
import itertools
import secrets
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from consortium.protocol.limits import KIB
from consortium.server.artifacts.local_io import read_at, write_at
from consortium.server.artifacts.parts import PART_SIZE, Part, Parts, Slice
from consortium.server.artifacts.read_ahead import Range, ReadAhead
from consortium.server.moved import MovedError
from consortium.server.store.disk import DiskGuard
from consortium.support.files import explained, make_private_folder

_READS_AHEAD = 4
_BULK_READ = 256 * KIB
_GETS_IN_FLIGHT = 16
"""For one read, which may span many small parts."""


@dataclass(slots=True)
class _Unsynced:
    """An artifact's end. Each slice is a whole scratch file, and will be one part."""

    slices: list[Slice] = field(default_factory=list)
    sealed: int = 0
    """So many are being uploaded, and take no more bytes."""
    upload: asyncio.Task[list[Part]] | None = None


class ObjectStore:
    appends_outlast_process = appends_from_threads = False

    def __init__(
        self, parts: Parts, scratch: Path, reserve: int, on_loaded: Callable[[], None]
    ) -> None:
        make_private_folder(scratch)
        with explained(f"clear {scratch}"):
            for left in scratch.glob("*.part"):
                left.unlink()
        self.parts = parts
        self._on_loaded = on_loaded
        # A fenced node starts afresh in the same process, where some writer may have lived on.
        own = secrets.token_hex(4)
        self._paths = (scratch / f"{own}.{number}.part" for number in itertools.count())
        self._disk = DiskGuard(scratch, reserve)
        self._unsynced: dict[str, _Unsynced] = {}
        self._ahead = ReadAhead(parts.bucket)

    async def load(self) -> None:
        if not self.parts.folder:
            await self.parts.load()
            self._on_loaded()

    def create(self, artifact_id: str) -> None:
        self.let_go(artifact_id)
        self.parts.empty(artifact_id)

    async def reopen(self, artifact_id: str, size: int | None) -> int:
        self.let_go(artifact_id)
        kept = await self.parts.cut(artifact_id, size)
        return kept[-1].end if kept else 0

    def claim(self, size: int) -> None:
        if size:
            self._disk.claim(size)

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        if not data:
            return
        unsynced = self._unsynced.get(artifact_id) or _Unsynced()
        slices = unsynced.slices
        if len(slices) > unsynced.sealed and (last := slices[-1]).size + len(data) <= PART_SIZE:
            write_at(last.path, last.size, data)
            slices[-1] = last._replace(size=last.size + len(data))
            return
        path = next(self._paths)
        path.touch(0o600)
        write_at(path, 0, data)
        slices.append(Slice(offset, len(data), path, 0))
        self._unsynced[artifact_id] = unsynced

    async def sync(self, artifact_id: str) -> None:
        if (unsynced := self._unsynced.get(artifact_id)) is None:
            return
        sealed = list(unsynced.slices)
        unsynced.sealed = len(sealed)
        unsynced.upload = upload = asyncio.create_task(self.parts.add(artifact_id, sealed))
        try:
            await asyncio.wait([upload])
        finally:
            upload.cancel()
        if self._unsynced.get(artifact_id) is not unsynced:
            raise MovedError(f"The artifact {artifact_id} was let go while it was synced.")
        upload.result()
        del unsynced.slices[: len(sealed)]
        unsynced.sealed = 0
        if not unsynced.slices:
            del self._unsynced[artifact_id]
        _remove(sealed)

    def let_go(self, artifact_id: str) -> None:
        if unsynced := self._unsynced.pop(artifact_id, None):
            if unsynced.upload:
                unsynced.upload.cancel()
            _remove(unsynced.slices)

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        end = stored_end = offset + size
        local: list[bytes] = []
        # Before any pause, since a sync removes these files.
        if unsynced := self._unsynced.get(artifact_id):
            stored_end = min(end, unsynced.slices[0].start)
            for each in unsynced.slices:
                if (start := max(offset, each.start)) < (stop := min(end, each.start + each.size)):
                    local.append(read_at(each.path, start - each.start, stop - start))
        if offset >= stored_end:
            return b"".join(local)
        stored = await self._read_stored(artifact_id, offset, stored_end - offset)
        return b"".join([stored, *local]) if offset + len(stored) == stored_end else stored

    async def delete(self, artifact_id: str) -> None:
        self.let_go(artifact_id)
        await self.parts.drop_unlisted(artifact_id)

    async def sweep(self, before: float, growing: Container[str]) -> None:
        """An artifact's row is committed before its first part, so `growing` adds nothing."""
        await self.parts.sweep(before)

    async def _read_stored(self, artifact_id: str, offset: int, size: int) -> bytes:
        # No list of parts is kept: another node may delete the artifact and make its id again.
        ahead = _READS_AHEAD if offset and size >= _BULK_READ else 0
        found = await self.parts.covering(artifact_id, offset, offset + size * (1 + ahead))
        for step in range(1, 1 + ahead):
            for wanted in itertools.islice(
                _ranges(found, offset + size * step, size), _READS_AHEAD
            ):
                self._ahead.expect(wanted)
        ranges, chunks = _ranges(found, offset, size), []
        while some := list(itertools.islice(ranges, _GETS_IN_FLIGHT)):
            fetched = await asyncio.gather(*map(self._ahead.get, some))
            for wanted, chunk in zip(some, fetched, strict=True):
                chunks.append(chunk)
                if len(chunk) < wanted.size:
                    return b"".join(chunks)
        return b"".join(chunks)


def _ranges(parts: Sequence[Part], offset: int, size: int) -> Iterator[Range]:
    """Up to the first gap."""
    end = offset + size
    for part in parts:
        if part.start <= offset < (stop := min(end, part.end)):
            yield Range(part.key, offset - part.start, stop - part.start)
            offset = stop


def _remove(slices: Sequence[Slice]) -> None:
    for each in slices:
        with suppress(OSError):  # The next start clears what is left.
            each.path.unlink()
