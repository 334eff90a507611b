"""Commits to PostgreSQL, each in one round trip: the fence, every row, and a sync.

What stands between two syncs of a pipeline is one transaction. This drives libpq itself, because
psycopg's cursors cost several times as much for each row, do not say which row failed, and would
wait for ever on a server that has stopped.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGresult
from sqlalchemy import Connection, LargeBinary
from sqlalchemy.dialects.postgresql.psycopg import PGCompiler_psycopg, PGDialect_psycopg
from sqlalchemy.exc import DBAPIError

from consortium.errors import ConsortiumError, LimitError
from consortium.server.store import schema
from consortium.server.store.driver import (
    Commit,
    FencedError,
    LostError,
    RejectedRowError,
    cannot_store,
    first_line,
)
from consortium.server.store.postgres import Postgres, RawConnection, ready, was_dropped
from consortium.server.store.statements import SAVE_SHARED
from consortium.server.store.writer import Statement, Values

SILENCE_SECONDS = 10.0
"""A server that leaves a commit unanswered for this long is dialled again."""

_DIRECTORY = {"users", "tokens", "roles", "approval_rules"}
_FENCE = b"SELECT fence($1, $2)"
_DEADLOCK, _DISK_FULL, _READ_ONLY = "40P01", "53100", "25006"
_BAD_ROW = ("22", "23", "54")
_LOST = ("08", "57P", _READ_ONLY)

T = TypeVar("T")


class _Compiler(PGCompiler_psycopg):
    def _on_conflict_target(self, clause: Any, **options: Any) -> str:
        """Statements are written with SQLite's upsert, which only lacks this attribute."""
        vars(clause).setdefault("constraint_target", None)
        return str(super()._on_conflict_target(clause, **options))  # type: ignore[no-untyped-call]


_DIALECT = PGDialect_psycopg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]
_DIALECT.statement_compiler = _Compiler


class _Prepared(NamedTuple):
    name: bytes
    parameters: Sequence[str]
    constants: Values
    dump_as: list[PyFormat]
    formats: list[int]


class _RefusedError(Exception):
    def __init__(self, result: PGresult, place: int) -> None:
        super().__init__((result.error_field(DiagnosticField.MESSAGE_PRIMARY) or b"").decode())
        # libpq's own errors have no code, and all are about the connection.
        self.state = (result.error_field(DiagnosticField.SQLSTATE) or b"08006").decode()
        self.place = place
        """How many commands of the pipeline had succeeded."""


class PostgresDriver:
    def __init__(self, postgres: Postgres) -> None:
        self.node: int | None = None
        self.interrupt = postgres.interrupt
        self._postgres = postgres
        self._raw: RawConnection | None = None
        self._backend = 0
        self._prepared: dict[Statement, _Prepared] = {}
        self._serial = 0
        self._in_doubt = False
        """The commit with this serial went out, and nothing has yet said what came of it."""

    def commit(self, commit: Commit) -> None:
        if any(statement.table in _DIRECTORY for statement, _ in commit):
            commit = [*commit, (SAVE_SHARED, [{"name": "directory", "value": None}])]
        if not self._in_doubt:
            self._serial += 1
        while True:
            was_connected = self._raw is not None
            try:
                if self._attempt(commit):
                    return
            except (psycopg.OperationalError, _RefusedError) as error:
                self.close()
                # One connection's end is no outage until another cannot be had.
                if not was_connected:
                    raise LostError(first_line(error), in_doubt=self._in_doubt) from None

    def transact(self, work: Callable[[Connection], T]) -> T:
        if self._in_doubt:
            raise LostError("a commit is unanswered")
        while True:
            try:
                with self._postgres.engine.begin() as connection:
                    if self.node is not None:
                        connection.exec_driver_sql(f"SELECT fence({self.node:d}, NULL)")
                    return work(connection)
            except DBAPIError as error:
                state = getattr(error.orig, "sqlstate", None)
                if state == schema.FENCED:
                    raise FencedError from None
                if state == _READ_ONLY:
                    self._postgres.engine.dispose()
                if state == _READ_ONLY or self._postgres.is_lost(error):
                    raise LostError(first_line(error.orig)) from None
                if state != _DEADLOCK:
                    raise

    def close(self) -> None:
        if self._raw:
            self._raw.close()
        self._raw = None
        self._prepared.clear()

    def _attempt(self, commit: Commit) -> bool:
        """False after a deadlock. What is raised unexplained calls for a new connection."""
        raw = self._connected()
        calls = self._calls(raw, commit)
        connection, node = raw.pgconn, self.node
        doubted, self._in_doubt = self._in_doubt, True
        if node is not None:
            connection.send_query_prepared(b"fence", [b"%d" % node, b"%d" % self._serial])
        for call in calls:
            connection.send_query_prepared(*call)
        try:
            _synchronise(raw)
        except _RefusedError as error:
            place = error.place - (node is not None)
            settled = error.state in (schema.FENCED, schema.ALREADY_APPLIED) or place >= 0
            if error.state == _READ_ONLY:
                self._in_doubt = doubted
            # Only the fence can say what became of an earlier attempt.
            if error.state.startswith(_LOST) or (doubted and not settled):
                raise
            self._in_doubt = False
            if error.state == schema.FENCED:
                raise FencedError(in_doubt=doubted) from None
            if error.state == _DEADLOCK:
                return False
            if error.state != schema.ALREADY_APPLIED:
                raise _explained(error, commit, place) from None
        self._in_doubt = False
        return True

    def _connected(self) -> RawConnection:
        if self._raw and not was_dropped(self._raw):
            return self._raw
        self.close()
        self._raw = raw = self._postgres.connect()
        raw.autocommit = True
        # A plan is kept, and one that was made for an empty table would scan a full one.
        raw.execute("SET enable_seqscan = off")
        # The last connection may live on at the server, with half a commit and its locks.
        raw.execute(
            "SELECT pg_terminate_backend(pid, 2000) FROM pg_stat_activity "
            "WHERE pid = %s AND pid <> pg_backend_pid() AND application_name = %s",
            [self._backend, self._postgres.application],
        )
        self._backend = raw.info.backend_pid
        raw.pgconn.enter_pipeline_mode()
        raw.pgconn.send_prepare(b"fence", _FENCE)
        _synchronise(raw)
        return raw

    def _calls(self, raw: RawConnection, commit: Commit) -> list[tuple[bytes, Any, list[int]]]:
        dump, calls = Transformer(raw).dump_sequence, []
        for statement, rows in commit:
            prepared = self._prepared.get(statement) or self._prepare(raw, statement)
            name, parameters, constants, dump_as, formats = prepared
            for row in rows:
                given = constants | row if constants else row
                calls.append((name, dump([given[each] for each in parameters], dump_as), formats))
        return calls

    def _prepare(self, raw: RawConnection, statement: Statement) -> _Prepared:
        compiled = statement.clause.compile(dialect=_DIALECT)
        binds = {name: bind for bind, name in compiled.bind_names.items()}
        parameters = compiled.positiontup or []
        # As text, the server converts a number to whatever its column is.
        binary = [isinstance(binds[each].type, LargeBinary) for each in parameters]
        prepared = _Prepared(
            b"s%d" % statement.order,
            parameters,
            {name: bind.value for name, bind in binds.items() if not bind.required},
            [PyFormat.BINARY if each else PyFormat.TEXT for each in binary],
            [Format.BINARY if each else Format.TEXT for each in binary],
        )
        raw.pgconn.send_prepare(prepared.name, str(compiled).encode())
        try:
            _synchronise(raw)
        except _RefusedError as error:
            if self._in_doubt or error.state.startswith(_LOST):
                raise
            raise ConsortiumError(cannot_store(error)) from None
        self._prepared[statement] = prepared
        return prepared


def _synchronise(raw: RawConnection) -> None:
    """End the transaction, and read every reply. Raises the first error among them."""
    connection = raw.pgconn
    connection.pipeline_sync()
    refused, place = None, 0
    while True:
        while (unsent := connection.flush()) or connection.is_busy():
            if not ready(raw, SILENCE_SECONDS, to_write=bool(unsent)):
                raise psycopg.OperationalError(f"no answer in {SILENCE_SECONDS:g} s")
            connection.consume_input()
        if (result := connection.get_result()) is None:
            if raw.closed:
                raise refused or psycopg.OperationalError("the connection was closed")
        elif result.status == ExecStatus.PIPELINE_SYNC:
            break
        elif result.status == ExecStatus.FATAL_ERROR:
            refused = refused or _RefusedError(result, place)
        else:
            place += 1
    if refused:
        raise refused


def _explained(error: _RefusedError, commit: Commit, place: int) -> Exception:
    changes = [(statement, row) for statement, rows in commit for row in rows]
    if error.state.startswith(_BAD_ROW) and 0 <= place < len(changes):
        return RejectedRowError(str(error), *changes[place])
    return (LimitError if error.state == _DISK_FULL else ConsortiumError)(cannot_store(error))
