"""Moves a stopped single server to PostgreSQL and a bucket.

The old data is only read. Until the last step the new database is marked as half moved: no node
will start on it, and another move starts it over.
"""

import asyncio
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from blake3 import blake3
from sqlalchemy import Connection, Table, create_engine, delete, insert, literal, select
from sqlalchemy.exc import DBAPIError

from consortium.errors import ConflictError, ConsortiumError, NotFoundError
from consortium.protocol.limits import MIB
from consortium.server.access.audit_pending import index_lines
from consortium.server.artifacts.buckets import MARKER, Bucket
from consortium.server.artifacts.location import recorded_folder
from consortium.server.artifacts.opening import open_bucket
from consortium.server.artifacts.parts import SPILL, Parts
from consortium.server.artifacts.spills import AWAITED
from consortium.server.settings import SPILL_FOLDER
from consortium.server.store import folder_kind, locks, schema
from consortium.server.store.database import DATABASE_FILE, Database, open_postgres
from consortium.server.store.driver import first_line
from consortium.server.store.migrating import SCHEMA_VERSION, stored_version
from consortium.server.store.sqlite import open_read_only
from consortium.support.files import explained, lock_folder

_FILES_AT_ONCE = 8
_LINES_AT_ONCE = 1000
_FIRST = schema.parts, schema.shared
"""Copied before the files, since the move itself adds rows to them."""
_LATER = [
    each for each in schema.metadata.sorted_tables if each not in (*_FIRST, schema.audit_index)
]


class _File(NamedTuple):
    owner: str
    path: Path | None
    """None if it is in the bucket already."""
    size: int = 0
    digest: str | None = None
    """Of the first `size` bytes, once an artifact is closed."""


def move(data: Path, database_url: str, artifacts_url: str, tell: Callable[[str], None]) -> None:
    if not (data / DATABASE_FILE).is_file():
        raise NotFoundError(f"{data} holds no single server's data. Name its folder with --data.")
    with explained(f"move {data}"), ExitStack() as stack:
        stack.enter_context(lock_folder(data, "server"))
        stack.enter_context(_explained_queries())
        source = stack.enter_context(_read_only(data / DATABASE_FILE))
        bucket = open_bucket(artifacts_url)
        engine = open_postgres(database_url, secrets.token_hex(8)).engine
        stack.callback(engine.dispose)
        target = stack.enter_context(engine.connect())
        # It needs the extra, whose absence `open_postgres` has just had the chance to explain.
        from consortium.server.store.copying import copy_table

        with target.begin():
            folder = _clear(target, data)
            for table in _FIRST:
                copy_table(source, target, table)
            target.execute(insert(schema.shared).values(name=folder_kind.MOVING, version=1))
            if folder and not _has_rows(source, schema.parts):
                # The first node's sweep then finds what the earlier attempt left there.
                row = {"owner": MARKER, "start": 0, "size": 0, "key": folder}
                target.execute(insert(schema.parts).values(row))
        tell("Copying artifacts and spooled output.")
        files = asyncio.run(_copy_files(data, database_url, bucket, _files(source, data)))
        tell(f"Checked {files} file(s) in {bucket.url}. Copying the database.")
        with target.begin():
            rows = sum(copy_table(source, target, table) for table in _LATER)
            _index_audit(source, target)
            target.exec_driver_sql(f"ANALYZE {', '.join(schema.metadata.tables)}")
        tell(f"Checked {rows} row(s).")
        # In this order, there is no moment at which both could be started.
        folder_kind.mark_in_cluster(data)
        with target.begin():
            target.execute(delete(schema.shared).where(schema.shared.c.name == folder_kind.MOVING))


@contextmanager
def _explained_queries() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:
        cause = first_line(error.orig)
        raise ConsortiumError(f"The move failed: {cause}. It can be run again.") from None


@contextmanager
def _read_only(path: Path) -> Iterator[Connection]:
    engine = create_engine("sqlite://", creator=lambda: open_read_only(path))
    try:
        with engine.connect() as connection:
            if stored_version(connection, path) != SCHEMA_VERSION:
                raise ConflictError(f"{path} has an older schema. Start the server on it once.")
            yield connection
    finally:
        engine.dispose()


def _has_rows(connection: Connection, table: Table) -> bool:
    return bool(connection.scalar(select(literal(1)).select_from(table).limit(1)))


def _clear(target: Connection, data: Path) -> str | None:
    """Take the database for this move. Returns the bucket's folder of an earlier attempt."""
    if not target.exec_driver_sql(f"SELECT pg_try_advisory_lock({locks.MOVING})").scalar():
        raise ConflictError("Another move into that database is under way.")
    if not folder_kind.is_half_moved(target):
        if folder_kind.in_cluster(data):
            raise ConflictError(f"{data} has been moved already, so its own database is stale.")
        if any(_has_rows(target, table) for table in schema.metadata.sorted_tables):
            raise ConflictError("That database already holds a server's data. Give an empty one.")
    folder = target.scalar(select(schema.parts.c.key).where(schema.parts.c.owner == MARKER))
    target.exec_driver_sql(f"TRUNCATE {', '.join(schema.metadata.tables)}")
    return None if folder is None else str(folder)


def _files(source: Connection, data: Path) -> Iterator[_File]:
    in_bucket = source.scalar(select(schema.parts.c.key).limit(1))
    folder = None if in_bucket else recorded_folder(data)
    for row in source.execute(select(schema.artifacts)):
        path = folder / row.id if folder else None
        if path is None or path.exists():
            yield _File(row.id, path, row.size, row.digest)
        elif row.size:
            raise _damaged(row.id)
    for task_id in source.scalars(select(schema.tasks.c.id).where(AWAITED)):
        if (path := data / SPILL_FOLDER / task_id).exists():
            yield _File(SPILL + task_id, path)


async def _copy_files(data: Path, url: str, bucket: Bucket, files: Iterable[_File]) -> int:
    database, waiting, done = Database(data, url, moving=True), iter(files), 0
    parts = Parts(database, bucket)

    async def work() -> None:
        nonlocal done
        for file in waiting:
            await _copy_file(parts, file)
            done += 1

    workers: list[asyncio.Task[None]] = []
    try:
        await parts.load()
        workers += (asyncio.create_task(work()) for _ in range(_FILES_AT_ONCE))
        await asyncio.gather(*workers)
    finally:
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)
        await database.close()
    return done


async def _copy_file(parts: Parts, file: _File) -> None:
    expected = file.digest
    if file.path:
        recorded, expected = await asyncio.to_thread(_digests, file.path, file.size)
        if file.digest not in (None, recorded):
            raise _damaged(file.owner)
        await parts.import_file(file.owner, file.path)
    found = blake3()
    for part in await parts.listed(file.owner):
        found.update(await parts.bucket.get(part.key, 0, part.size))
    if expected not in (None, found.hexdigest()):
        raise ConsortiumError(f"{file.owner} does not read back from {parts.bucket.url} as it was.")


def _digests(path: Path, size: int) -> tuple[str, str]:
    """Of the file's first `size` bytes, and of all of it."""
    digest = blake3()
    with path.open("rb") as file:
        while chunk := file.read(min(MIB, size - file.tell())):
            digest.update(chunk)
        first = digest.hexdigest()
        while chunk := file.read(MIB):
            digest.update(chunk)
    return first, digest.hexdigest()


def _damaged(artifact_id: str) -> ConflictError:
    return ConflictError(
        f"The file of the artifact {artifact_id} is missing or damaged, so nothing was moved. "
        "Put the file back, or start the server and delete that artifact."
    )


def _index_audit(source: Connection, target: Connection) -> None:
    """Made afresh: SQLite's index may be behind its log, which a cluster's never is."""
    rows = iter(source.execute(select(schema.audit)))
    while lines := {row.seq: row.line for row in islice(rows, _LINES_AT_ONCE)}:
        index_lines(target, lines)
