"""Opens the database at the present schema, and reads from it off the event loop."""

import asyncio
import sqlite3
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Executable, Row, create_engine, event, inspect, text
from sqlalchemy.exc import DatabaseError

from consortium.errors import ConflictError, ConsortiumError
from consortium.server.store.writer import Writer
from consortium.support.files import explained

DATABASE_FILE = "consortium.db"
SCHEMA_VERSION = "0001"
_READERS = 2

T = TypeVar("T")


class Database:
    def __init__(self, folder: Path) -> None:
        self.path = folder / DATABASE_FILE
        self._engine = open_engine(self.path)
        self._readers = ThreadPoolExecutor(_READERS, "database")
        self.writer = Writer(self._engine)

    async def read(self, reader: Callable[[Connection], T]) -> T:
        """Run several queries on one snapshot."""

        def run() -> T:
            with self._engine.connect() as connection:
                return reader(connection)

        return await asyncio.get_running_loop().run_in_executor(self._readers, run)

    async def rows(self, query: Executable) -> Sequence[Row[Any]]:
        return await self.read(lambda connection: connection.execute(query).all())

    async def close(self) -> None:
        await self.writer.close()
        self._readers.shutdown()
        self._engine.dispose()


def open_engine(path: Path) -> Engine:
    with explained(f"open {path}"):
        # SQLite gives its side files the mode of this one.
        path.touch(0o600)
    engine = create_engine(URL.create("sqlite", database=str(path)))

    @event.listens_for(engine, "connect")
    def configure(connection: sqlite3.Connection, _: object) -> None:
        # The driver's own transactions would leave a migration's DDL out.
        connection.isolation_level = None
        for pragma in ("journal_mode=WAL", "synchronous=FULL", "fullfsync=ON"):
            connection.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin(connection: Connection) -> None:
        connection.exec_driver_sql("BEGIN")

    try:
        with engine.begin() as connection:
            _migrate(connection, path)
    except DatabaseError as error:
        raise ConsortiumError(f"Cannot open the database {path}: {error.orig}.") from None
    return engine


def refuse_newer_schema(found: str, path: Path) -> None:
    if found > SCHEMA_VERSION:
        raise ConflictError(
            f"{path} was written by a newer server (schema {found}; this one reads up to "
            f"{SCHEMA_VERSION}). Upgrade Consortium."
        )


def _migrate(connection: Connection, path: Path) -> None:
    found = ""
    if inspect(connection).has_table("alembic_version"):
        found = connection.scalar(text("SELECT version_num FROM alembic_version"))
    refuse_newer_schema(found, path)
    if found != SCHEMA_VERSION:
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "consortium.server.store:migrations")
        command.upgrade(config, "head")
