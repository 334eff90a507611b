"""Bytes that several nodes share: objects that never change, and rows that put them in order.

A node that was frozen may wake and finish a request to the bucket, but can commit no row. That is
harmless, since each object has a key of its own, and is deleted only after its row is gone.
"""

import asyncio
import logging
import re
import secrets
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from sqlalchemy import ColumnElement, and_, exists, func, select

from consortium.errors import ConflictError, ConsortiumError
from consortium.protocol.limits import KIB, MIB
from consortium.server.artifacts.buckets import MARKER, PAGE, Bucket
from consortium.server.artifacts.local_io import read_at
from consortium.server.store import statements
from consortium.server.store.database import Database
from consortium.server.store.schema import artifacts, parts
from consortium.server.store.writer import Statement, Values
from consortium.support.files import explained
from consortium.support.ids import ID_PATTERN

PART_SIZE = 8 * MIB
SPILL = "spill-"
"""A part's owner is an artifact's id, or this and a task's id."""
SPILLED = and_(parts.c.owner > "spill", parts.c.owner < "spilm")  # A range, to use the index.
UNLISTED = and_(~SPILLED, parts.c.owner != MARKER, ~exists().where(artifacts.c.id == parts.c.owner))
"""The parts of artifacts that have no row."""

_NAME = re.compile(rf"({SPILL})?{ID_PATTERN}\.\d{{15}}\.[0-9a-f]{{24}}")
_LARGE_IN_FLIGHT = 4
_SMALL_IN_FLIGHT = 32
_SMALL = 256 * KIB
_START_SECONDS = 5.0
_STALE_SECONDS = 1200
"""An object that has had no row for much longer could be swept as an orphan."""

log = logging.getLogger("consortium.store")


class Part(NamedTuple):
    start: int
    size: int
    key: str

    @property
    def end(self) -> int:
        return self.start + self.size


class Slice(NamedTuple):
    """The bytes of a local file that will be the part at `start`."""

    start: int
    size: int
    path: Path
    offset: int


def slices(path: Path, start: int, end: int) -> list[Slice]:
    return [Slice(at, min(PART_SIZE, end - at), path, at) for at in range(start, end, PART_SIZE)]


class Parts:
    def __init__(self, database: Database, bucket: Bucket) -> None:
        self.bucket = bucket
        self.folder = ""
        """In the bucket. The database names it, so no other installation's objects are in it."""
        self._database = database
        self._uncommitted: Counter[str] = Counter()
        self._large = asyncio.Semaphore(_LARGE_IN_FLIGHT)
        self._small = asyncio.Semaphore(_SMALL_IN_FLIGHT)
        self._deletions: set[asyncio.Task[None]] = set()

    async def load(self) -> None:
        """Find this installation's folder, and prove that it can be written and read."""
        if not await self.listed(MARKER):
            # If two nodes start at once, the first row stays.
            row = {"owner": MARKER, "start": 0, "size": 0, "key": secrets.token_hex(8)}
            await self._database.writer.commit((statements.ADD_PART, row))
        folder = (await self.listed(MARKER))[0].key
        bucket, marker, content = self.bucket, f"{folder}/{MARKER}", folder.encode()

        async def marked() -> bool:
            return bool(await bucket.get(marker, 0, len(content), _START_SECONDS))

        stored = select(parts.c.key).where(parts.c.owner != MARKER).limit(1)
        if await self._database.rows(stored) and not await marked():
            raise ConflictError(
                f"This database's artifacts are not at {bucket.url}, which has no {marker}. "
                "Give every node the same --artifacts."
            )
        await bucket.put(marker, content, _START_SECONDS)
        await marked()
        self.folder = folder

    async def listed(self, owner: str) -> list[Part]:
        await self._settled(owner)
        return await self._select(parts.c.owner == owner)

    async def covering(self, owner: str, start: int, end: int) -> list[Part]:
        await self._settled(owner)
        own = parts.c.owner == owner
        first = select(func.max(parts.c.start)).where(own, parts.c.start <= start).correlate(None)
        return await self._select(
            own, parts.c.start >= first.scalar_subquery(), parts.c.start < end
        )

    async def add(self, owner: str, added: Sequence[Slice]) -> list[Part]:
        """Returns once all are committed. Once it is cancelled, it writes no row."""
        made = [
            Part(start, size, f"{self.folder}/{owner}.{start:015}.{secrets.token_hex(12)}")
            for start, size, *_ in added
        ]
        written: dict[str, float] = {}
        while due := [
            (part, source)
            for part, source in zip(made, added, strict=True)
            if part.key not in written or written[part.key] < time.time() - _STALE_SECONDS
        ]:
            uploads = {part.key: asyncio.create_task(self._put(part.key, s)) for part, s in due}
            try:
                written.update(zip(uploads, await asyncio.gather(*uploads.values()), strict=True))
            finally:
                for upload in uploads.values():
                    upload.cancel()
            # A commit adds before it cuts, so these must not share one with an earlier cut.
            await self._settled(owner)
        for part in made:
            self._write(owner, statements.ADD_PART, {"owner": owner, **part._asdict()})
        await self._database.writer.synced()
        return made

    async def cut(self, owner: str, size: int | None) -> list[Part]:
        """Keep the first `size` bytes, or all up to a gap. Returns the parts that are left."""
        found, end = await self.listed(owner), 0
        kept: list[Part] = []
        for part in found:
            if part.start != end or end == size:
                break
            if size is not None and part.end > size:
                part = part._replace(size=size - part.start)
                self._write(owner, statements.SHORTEN_PART, {"where": part.key, "size": part.size})
            kept.append(part)
            end = part.end
        if kept != found:
            self._cut_rows(owner, end, found[len(kept) :])
            await self._database.writer.synced()
        return kept

    def empty(self, owner: str, known: Sequence[Part] = ()) -> None:
        """Drop its rows in the next commit. Objects other than the `known` are left to `sweep`."""
        self._cut_rows(owner, 0, known)

    async def drop(self, *conditions: ColumnElement[bool]) -> None:
        """By their keys, so that an owner which is made again meanwhile loses nothing."""
        query = select(parts.c.key).where(*conditions).limit(PAGE)
        while keys := [row.key for row in await self._database.rows(query)]:
            for key in keys:
                self._database.writer.write(statements.DELETE_PART, {"where": key})
            await self._database.writer.synced()
            await self._delete(keys)
            if len(keys) < PAGE:
                return

    async def drop_unlisted(self, artifact_id: str) -> None:
        await self._settled(artifact_id)
        await self.drop(parts.c.owner == artifact_id, UNLISTED)

    async def import_file(self, owner: str, path: Path) -> None:
        """Make the file all of `owner`'s bytes."""
        with explained(f"read {path}"):
            size = (await asyncio.to_thread(path.stat)).st_size
            await self.cut(owner, 0)
            whole = slices(path, 0, size)
            for first in range(0, len(whole), 4 * _LARGE_IN_FLIGHT):
                await self.add(owner, whole[first : first + 4 * _LARGE_IN_FLIGHT])

    async def sweep(self, before: float) -> None:
        await self.drop(UNLISTED)
        async for page in self.bucket.pages(self.folder):
            old = {
                key
                for key, written_at in page.items()
                if written_at < before and _NAME.fullmatch(key.removeprefix(f"{self.folder}/"))
            }
            if old:
                known = await self._database.rows(select(parts.c.key).where(parts.c.key.in_(old)))
                await self._delete(sorted(old - {row.key for row in known}))

    async def _select(self, *conditions: ColumnElement[bool]) -> list[Part]:
        query = select(parts.c.start, parts.c.size, parts.c.key).where(*conditions)
        return list(map(Part._make, await self._database.rows(query.order_by(parts.c.start))))

    async def _put(self, key: str, source: Slice) -> float:
        async with self._small if source.size <= _SMALL else self._large:
            data = await asyncio.to_thread(read_at, source.path, source.offset, source.size)
            if len(data) < source.size:
                raise ConflictError(f"{source.path} was cut short before it could be stored.")
            await self.bucket.put(key, data)
        return time.time()

    def _cut_rows(self, owner: str, size: int, dropped: Sequence[Part]) -> None:
        def delete_objects() -> None:
            deletion = asyncio.create_task(self._delete([part.key for part in dropped]))
            self._deletions.add(deletion)
            deletion.add_done_callback(self._deletions.discard)

        self._write(owner, statements.CUT_PARTS, {"where": owner, "past": size})
        if dropped:
            self._database.writer.after_commit(delete_objects)

    async def _delete(self, keys: Sequence[str]) -> None:
        try:
            if keys:
                await self.bucket.try_delete(keys)
        except ConsortiumError as error:
            log.warning("%d object(s) are left for the next sweep. %s", len(keys), error)

    def _write(self, owner: str, statement: Statement, values: Values) -> None:
        def committed() -> None:
            self._uncommitted[owner] -= 1
            if not self._uncommitted[owner]:
                del self._uncommitted[owner]

        self._uncommitted[owner] += 1
        self._database.writer.write(statement, values)
        self._database.writer.after_commit(committed)

    async def _settled(self, owner: str) -> None:
        if owner in self._uncommitted:
            await self._database.writer.synced()
