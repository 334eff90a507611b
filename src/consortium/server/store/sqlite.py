"""The database of a single server: a file in its folder."""

import sqlite3
from collections.abc import Callable
from functools import cache
from operator import length_hint
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, create_engine, event
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DatabaseError

from consortium.errors import ConsortiumError, LimitError
from consortium.protocol.audit import GENESIS, Head, chain, stated_hash
from consortium.server.store.driver import Commit, RejectedRowError, cannot_store, storable
from consortium.server.store.migrating import migrate
from consortium.server.store.statements import APPEND_AUDIT
from consortium.server.store.writer import Statement, Values
from consortium.support.files import explained

T = TypeVar("T")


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
            migrate(connection, path)
    except DatabaseError as error:
        raise ConsortiumError(f"Cannot open the database {path}: {error.orig}.") from None
    return engine


def open_read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


class SqliteDriver:
    node: int | None = None

    def __init__(self, engine: Engine) -> None:
        self._connection = engine.connect()

    def commit(self, commit: Commit) -> None:
        # The library's own connection: SQLAlchemy's execution costs more than the sync does.
        driver: Any = self._connection.connection.driver_connection
        try:
            with driver:
                driver.execute("BEGIN IMMEDIATE")
                for statement, rows in commit:
                    if statement is APPEND_AUDIT:
                        _append_audit(driver, rows)
                    else:
                        _execute(driver, statement, rows)
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_FULL:
                raise LimitError(cannot_store(error)) from None
            raise

    def transact(self, work: Callable[[Connection], T]) -> T:
        with self._connection.begin():
            return work(self._connection)

    def interrupt(self) -> None:
        """A file keeps nobody waiting."""

    def close(self) -> None:
        self._connection.close()


@cache
def _compiled(statement: Statement) -> tuple[str, Values]:
    """The SQL, and the values that the statement brings itself."""
    compiled = statement.clause.compile(dialect=sqlite.dialect(paramstyle="named"))
    binds = compiled.bind_names.items()
    return str(compiled), {name: bind.value for bind, name in binds if not bind.required}


def _execute(driver: sqlite3.Connection, statement: Statement, rows: list[Values]) -> None:
    sql, constants = _compiled(statement)
    left = iter([constants | row for row in rows] if constants else rows)
    while True:
        try:
            driver.executemany(sql, left)
            return
        except UnicodeEncodeError:
            row = rows[-1 - length_hint(left)]
            row |= {name: storable(each) for name, each in row.items() if isinstance(each, str)}
            left = iter([constants | row, *left])
        except (sqlite3.IntegrityError, sqlite3.DataError, OverflowError) as error:
            raise RejectedRowError(error, statement, rows[-1 - length_hint(left)]) from None


def _append_audit(driver: sqlite3.Connection, records: list[Values]) -> None:
    """Chained within the commit, so that one which fails leaves no gap."""
    last = driver.execute("SELECT seq, line FROM audit ORDER BY seq DESC LIMIT 1").fetchone()
    head = Head(last[0], stated_hash(last[1])) if last else Head(0, GENESIS)
    rows = []
    for values in records:
        head, line = chain(head, values["record"])
        rows.append((head.seq, line))
    driver.executemany("INSERT INTO audit (seq, line) VALUES (?, ?)", rows)
