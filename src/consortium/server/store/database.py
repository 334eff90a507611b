"""Opens the database at the present schema, and reads from it off the event loop."""

import asyncio
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from sqlalchemy import Connection, Engine, Executable, Row
from sqlalchemy.exc import DBAPIError

from consortium.errors import ConflictError, ConsortiumError, UnreachableError
from consortium.server.store import folder_kind
from consortium.server.store.portable import used_bytes
from consortium.server.store.sqlite import SqliteDriver, open_engine
from consortium.server.store.writer import RETRY_SECONDS, Writer

if TYPE_CHECKING:
    from consortium.server.store.postgres import Postgres

DATABASE_FILE = "consortium.db"
_READERS, _SHARED_READERS = 2, 6

T = TypeVar("T")


class Database:
    """The SQLite file in `folder`, or else the PostgreSQL database at `url`.

    Only with `moving` does it open a database that a move has not finished filling.
    """

    def __init__(self, folder: Path, url: str | None = None, *, moving: bool = False) -> None:
        self.path = folder / DATABASE_FILE
        self.shared = url is not None
        """Whether other nodes may use it too."""
        self.token = secrets.token_hex(8)
        """Our connections are named `consortium-TOKEN`."""
        self._postgres: Postgres | None = None
        self._closed = False
        if not moving:
            folder_kind.refuse_other_kind(self.path, clustered=self.shared)
        if url is None:
            self.engine = self._snapshots = self._single = open_engine(self.path)
            self.writer = Writer(SqliteDriver(self.engine))
        else:
            self._postgres = open_postgres(url, self.token)
            from consortium.server.store.pipeline import PostgresDriver

            self.engine = self._postgres.engine
            if not moving:
                self._claim_for_cluster(folder)
            self._snapshots = self.engine.execution_options(isolation_level="REPEATABLE READ")
            self._single = self.engine.execution_options(isolation_level="AUTOCOMMIT")
            self.writer = Writer(PostgresDriver(self._postgres))
        self._readers = ThreadPoolExecutor(_SHARED_READERS if self.shared else _READERS, "database")

    async def read(self, reader: Callable[[Connection], T]) -> T:
        """Run several queries on one snapshot. While the database is lost, wait and start again."""
        return await self._read(self._snapshots, reader)

    async def rows(self, query: Executable) -> Sequence[Row[Any]]:
        return await self._read(self._single, lambda connection: connection.execute(query).all())

    async def size(self) -> int:
        """In bytes, free space within it included."""
        if not self.shared:
            return self.path.stat().st_size
        return await self.read(used_bytes)

    async def close(self) -> None:
        await self.writer.close()
        self._closed = True
        self._readers.shutdown()
        self.engine.dispose()

    def _claim_for_cluster(self, folder: Path) -> None:
        with self.engine.connect() as connection:
            half_moved = folder_kind.is_half_moved(connection)
        if half_moved:
            self.engine.dispose()
            raise ConflictError("A move into this database is unfinished. Run `consortium move`.")
        folder_kind.mark_in_cluster(folder)

    async def _read(self, engine: Engine, reader: Callable[[Connection], T]) -> T:
        def run() -> T:
            with engine.connect() as connection:
                return reader(connection)

        while not self._closed:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._readers, run)
            except DBAPIError as error:
                if not (self._postgres and self._postgres.is_lost(error)):
                    raise
            await asyncio.sleep(RETRY_SECONDS)
        raise UnreachableError("The server is stopping.")


def open_postgres(url: str, token: str) -> "Postgres":
    try:
        from consortium.server.store.postgres import Postgres
    except ImportError as error:
        raise ConsortiumError(
            f"PostgreSQL needs Consortium's `cluster` extra, which is not installed ({error})."
        ) from None
    return Postgres(url, token)
