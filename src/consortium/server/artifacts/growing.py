"""An artifact while it is written. Readers follow it by offset."""

import asyncio
from contextlib import AbstractContextManager
from dataclasses import dataclass, field

import msgspec
from blake3 import blake3

from consortium.errors import ConflictError, ConsortiumError, LimitError
from consortium.protocol.limits import MIB
from consortium.protocol.records import Artifact
from consortium.server.artifacts.appending import Appender, WritePace
from consortium.server.artifacts.fresh import FreshChunks
from consortium.server.artifacts.store import ArtifactStore
from consortium.server.moved import MovedError
from consortium.server.store import statements
from consortium.server.store.writer import Writer
from consortium.support.display import format_size
from consortium.support.files import explained
from consortium.support.signals import Signal

# Syncing as it grows keeps the disk's backlog short, so that no commit queues behind it.
_SYNC_EVERY = 16 * MIB
_MAX_UNSYNCED = 32 * MIB


@dataclass(slots=True)
class ArtifactSpace:
    """What all artifacts share."""

    store: ArtifactStore
    writer: Writer
    limit: int
    used: int = 0
    fresh: FreshChunks = field(default_factory=FreshChunks)
    pace: WritePace = field(default_factory=WritePace)


class GrowingArtifact:
    def __init__(self, space: ArtifactSpace, record: Artifact) -> None:
        self.record = record
        self.changed = Signal()
        self.open = True
        self.followed = self.moved = False
        self._space = space
        pace = space.pace if space.store.appends_from_threads else None
        self._appender = Appender(pace, self._store, self._on_stored, self._on_lost)
        self._hash = blake3()
        self._synced = -1
        self._saved_size = record.size
        self._syncing: asyncio.Task[None] | None = None
        self._fault: ConsortiumError | None = None

    @property
    def taken(self) -> int:
        """All that was appended. The record's size, which readers go by, is what the store has."""
        return self.record.size + self._appender.unstored

    @property
    def digest(self) -> str:
        return self._hash.hexdigest()

    def snapshot(self) -> Artifact:
        return msgspec.structs.replace(self.record)

    async def rehash(self) -> int:
        """Take up an artifact from before a restart. Returns how much of it can be read."""
        record, offset = self.record, 0
        while offset < record.size and (
            data := await self._space.store.read(record.id, offset, MIB)
        ):
            await asyncio.to_thread(self._hash.update, data)
            offset += len(data)
        return offset

    def let_go(self) -> None:
        """See `Artifacts.let_go`."""
        if self.moved:
            return
        self.moved, self.open = True, False
        if self._syncing:
            self._syncing.cancel()
        self._space.store.let_go(self.record.id)
        # Whoever reopens it counts on from what its row says.
        self._space.used -= self.record.size - self._saved_size
        self.changed.notify()

    def require_held(self) -> None:
        if self.moved:
            raise MovedError(f"The artifact {self.record.name!r} has moved to another node.")

    def append(self, data: bytes) -> None:
        record, space = self.record, self._space
        if not self.open:
            self.require_held()
            raise ConflictError(f"The artifact {record.name!r} is closed.")
        if space.used + len(data) > space.limit:
            raise LimitError(
                f"The server's artifact space of {format_size(space.limit)} is full. "
                "Delete artifacts, or raise the limit artifact_space."
            )
        with self._explained():
            space.store.claim(len(data))
        self._appender.add(data)
        space.used += len(data)

    async def write(self, data: bytes) -> None:
        """Append before any pause. Then wait for the store, and for a disk that is far behind."""
        self.append(data)
        await self._until_stored(self.taken)
        self._appender.require_whole()
        if self.record.size - self._synced >= _SYNC_EVERY:
            self._start_sync()
            await self.sync(self.record.size - _MAX_UNSYNCED)

    async def sync(self, size: int) -> None:
        """Wait until the first `size` bytes are durable."""
        self.require_held()
        await self._until_stored(size)
        while self._synced < min(size, self.record.size):
            if self._fault:
                raise self._fault
            # Neither is cancelled with the other.
            await asyncio.wait([syncing := self._start_sync()])
            self.require_held()
            syncing.result()
        self._appender.require_whole()

    async def close(self, *, complete: bool) -> None:
        """Its row is written, and is on disk after the writer's next commit."""
        self.require_held()
        if self.record.digest is not None:
            return
        self.open = False
        try:
            await self.sync(self.taken)
        except ConsortiumError as error:
            self._space.store.let_go(self.record.id)
            self._end(complete=False)
            if complete:
                raise ConsortiumError(f"The artifact is not safely stored: {error}") from error
        else:
            self._end(complete=complete)

    def save(self) -> None:
        self.require_held()
        self._saved_size = self.record.size
        row = msgspec.structs.asdict(self.record)
        row["created_at"] = self.record.created_at.timestamp()
        self._space.writer.write(statements.SAVE_ARTIFACT, row)

    async def _until_stored(self, size: int) -> None:
        while self.record.size < size and not self._appender.fault:
            await self.changed.wait()

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"store the artifact {self.record.name!r}")

    def _store(self, data: bytes) -> None:
        with self._explained():
            self._space.store.append(self.record.id, self.record.size, data)
        self._hash.update(data)

    def _on_stored(self, data: bytes) -> None:
        if self.followed:
            self._space.fresh.add(self, self.record.size, data)
        self.record.size += len(data)
        self.changed.notify()

    def _on_lost(self, size: int) -> None:
        self._space.used -= size
        self.changed.notify()

    def _end(self, *, complete: bool) -> None:
        if self.record.digest is None:
            self.record.digest, self.record.complete = self.digest, complete
            self.save()
            self.changed.notify()

    def _start_sync(self) -> asyncio.Task[None]:
        if self._syncing is None or self._syncing.done():
            self._syncing = asyncio.create_task(self._sync())
        return self._syncing

    async def _sync(self) -> None:
        size = self.record.size
        try:
            with self._explained():
                await self._space.store.sync(self.record.id)
        except ConsortiumError as error:
            # Final: after a failed sync the system may have dropped the data.
            self._fault = error
        else:
            self._synced = size
