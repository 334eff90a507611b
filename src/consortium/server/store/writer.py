"""The one writer. What gathers during a commit makes the next, so no timer is needed.

A row is either *offered*, when it is new work that can be refused, or *written*, when it records
work already accepted: those wait out a full disk, and are never given up.
"""

import asyncio
import itertools
import logging
import sqlite3
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import ClauseElement, Connection, Engine
from sqlalchemy.dialects import sqlite

from consortium.errors import ConsortiumError, LimitError
from consortium.support.futures import settle
from consortium.support.worker import Worker

RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 5.0

T = TypeVar("T")
Values = dict[str, Any]
Verdict = Callable[[ConsortiumError | None], None]

log = logging.getLogger("consortium.store")


class Statement:
    """Compiled once. Within a commit, statements run in the order they were defined."""

    _order = itertools.count()

    def __init__(self, clause: ClauseElement) -> None:
        self.sql = str(clause.compile(dialect=sqlite.dialect(paramstyle="named")))
        self.order = next(self._order)
        self.prepare: Callable[[Any, list[Values]], list[Values]] | None = None
        """Makes the rows to store from those given, with the driver's connection at hand."""


Change = tuple[Statement, Values]


class _Batch:
    __slots__ = ("callbacks", "offered", "written")

    def __init__(self) -> None:
        self.written: dict[Hashable, Change] = {}
        self.offered: list[Change] = []
        self.callbacks: list[tuple[Callable[..., None], bool]] = []
        """In order, each with whether it belongs to an offer."""


class Writer:
    def __init__(self, engine: Engine) -> None:
        self._loop = asyncio.get_running_loop()
        self._connection = engine.connect()
        self._worker = Worker("writer")
        self._batch = _Batch()
        self._serial = itertools.count()
        self._busy = self._failing = self._closed = False

    @property
    def failing(self) -> bool:
        return self._failing

    def write(self, statement: Statement, values: Values, *, replaces: Hashable = None) -> None:
        """A waiting row with the same `replaces` is dropped in favour of this one."""
        key = next(self._serial) if replaces is None else (statement, replaces)
        self._batch.written[key] = statement, values
        self._commit_soon()

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call back once all that was written so far is on disk."""
        self._batch.callbacks.append((callback, False))
        self._commit_soon()

    def offer(self, changes: Iterable[Change], verdict: Verdict) -> None:
        """Store all of `changes` or none, and tell `verdict` why not."""
        self._batch.offered += changes
        self._batch.callbacks.append((verdict, True))
        self._commit_soon()

    async def synced(self) -> None:
        stored: asyncio.Future[None] = self._loop.create_future()
        self.after_commit(lambda: settle(stored, None))
        await stored

    async def commit(self, *changes: Change) -> None:
        """`offer`, for a coroutine."""
        stored: asyncio.Future[None] = self._loop.create_future()
        self.offer(changes, lambda error: settle(stored, error))
        await stored

    async def transact(self, work: Callable[[Connection], T]) -> T:
        """Run `work` in a transaction of its own. Tasks wait meanwhile, so keep it short."""
        results: list[T] = []

        def run() -> None:
            with self._connection.begin():
                results.append(work(self._connection))

        done: asyncio.Future[None] = self._loop.create_future()
        self._worker.submit(run, lambda error: settle(done, error))
        await done
        return results[0]

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSE_SECONDS):
                await self.synced()
        self._closed = True
        self._worker.close()
        self._connection.close()

    def _commit_soon(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._commit)

    def _commit(self) -> None:
        batch, self._batch = self._batch, _Batch()
        self._busy = bool(batch.written or batch.callbacks) and not self._closed
        if self._busy:
            self._worker.submit(lambda: self._execute(batch), lambda e: self._executed(batch, e))

    def _execute(self, batch: _Batch) -> None:
        rows: dict[Statement, list[Values]] = {}
        for statement, values in itertools.chain(batch.written.values(), batch.offered):
            rows.setdefault(statement, []).append(values)
        # The driver itself: SQLAlchemy's execution costs more than the sync does.
        driver: Any = self._connection.connection.driver_connection
        with driver:
            driver.execute("BEGIN IMMEDIATE")
            for statement in sorted(rows, key=lambda statement: statement.order):
                given = rows[statement]
                prepared = statement.prepare(driver, given) if statement.prepare else given
                driver.executemany(statement.sql, prepared)

    def _executed(self, batch: _Batch, error: Exception | None) -> None:
        if error is None:
            self._failing = False
            self._loop.call_soon(self._commit)
            for callback, is_offer in batch.callbacks:
                self._call(callback, *([None] if is_offer else []))
            return
        if not self._failing:
            log.error("Cannot write to the database, so new work is refused: %s", error)
        self._failing = True
        full = getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_FULL
        refusal = (LimitError if full else ConsortiumError)(f"The server cannot store it: {error}.")
        later = self._batch
        later.written = batch.written | later.written
        later.callbacks[:0] = [entry for entry in batch.callbacks if not entry[1]]
        self._loop.call_later(0 if batch.offered else RETRY_SECONDS, self._commit)
        for callback, is_offer in batch.callbacks:
            if is_offer:
                self._call(callback, refusal)

    def _call(self, callback: Callable[..., None], *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception:  # One task's fault must not strand the others of its commit.
            log.exception("A commit's callback failed")
