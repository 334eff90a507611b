"""The one writer. What gathers during a commit makes the next, so no timer is needed.

A row is either *offered*, when it is new work that can be refused, or *written*, when it records
work already accepted: those wait out a full disk or a lost database. The only one ever given up
is a row that the database would refuse for good, since it would hold up all the others.
"""

import asyncio
import itertools
import logging
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import Connection, Delete, Insert, Update

from consortium.errors import ConflictError, ConsortiumError, UnreachableError
from consortium.server.store.driver import (
    Driver,
    FencedError,
    LostError,
    RejectedRowError,
    cannot_store,
)
from consortium.support.futures import settle
from consortium.support.worker import Worker

RETRY_SECONDS = 0.5
_CLOSE_SECONDS = 5.0

T = TypeVar("T")
Values = dict[str, Any]
Verdict = Callable[[ConsortiumError | None], None]

log = logging.getLogger("consortium.store")


class Statement:
    """Each driver compiles it once. Within a commit, statements run in the order of definition."""

    _order = itertools.count()

    def __init__(self, clause: Insert | Update | Delete) -> None:
        self.clause = clause
        self.table: str = clause.table.description or ""
        self.order = next(self._order)


Change = tuple[Statement, Values]
Rows = dict[Statement, list[Values]]


class _Batch:
    __slots__ = ("callbacks", "written")

    def __init__(self) -> None:
        self.written: dict[Hashable, Change] = {}
        self.callbacks: list[tuple[Callable[..., None], list[Change] | None]] = []
        """In order. An offer's comes with its changes."""

    def changes(self) -> Iterator[Change]:
        offered = (changes for _, changes in self.callbacks if changes)
        return itertools.chain(self.written.values(), *offered)

    def withdraw(self, chosen: Callable[[list[Change]], bool] = lambda _: True) -> list[Verdict]:
        """Take offers out, and return their verdicts."""
        entries, self.callbacks, verdicts = self.callbacks, [], []
        for callback, changes in entries:
            if changes is not None and chosen(changes):
                verdicts.append(callback)
            else:
                self.callbacks.append((callback, changes))
        return verdicts


class Writer:
    def __init__(self, driver: Driver) -> None:
        self.on_commit: Callable[[set[Statement]], None] | None = None
        """Hears what each commit held, before the commit's own callbacks run."""
        self._loop = asyncio.get_running_loop()
        self._driver = driver
        self._worker = Worker("writer")
        self._batch = _Batch()
        self._serial = itertools.count()
        self._busy = self._failing = self._closed = False
        self._refusal: str | None = None
        """Why nothing can be stored now, which new work is told at once."""
        self._on_fenced: Callable[[], None] | None = None

    @property
    def failing(self) -> bool:
        return self._failing

    def serve_as(self, node_id: int, on_fenced: Callable[[], None]) -> None:
        """From now on, store nothing unless that node's row still exists.

        The row also counts commits, which is how one whose reply was lost is applied only once.
        """
        self._driver.node = node_id
        self._on_fenced = on_fenced

    def write(self, statement: Statement, values: Values, *, replaces: Hashable = None) -> None:
        """A waiting row with the same `replaces` is dropped in favour of this one."""
        key = next(self._serial) if replaces is None else (statement, replaces)
        self._batch.written[key] = statement, values
        self._commit_soon()

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call back once all that was written so far is on disk."""
        self._batch.callbacks.append((callback, None))
        self._commit_soon()

    def offer(self, changes: Iterable[Change], verdict: Verdict) -> None:
        """Store all of `changes` or none, and tell `verdict` why not.

        A ConflictError means that one of them broke a constraint. Other offers are not affected.
        """
        if self._refusal:
            self._loop.call_soon(self._call, verdict, UnreachableError(self._refusal))
            return
        self._batch.callbacks.append((verdict, list(changes)))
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
        """Run `work` in a transaction of its own. Tasks wait meanwhile, so keep it short.

        After a deadlock it runs again. After an UnreachableError it may have been committed.
        """
        if self._refusal:
            raise UnreachableError(self._refusal)
        results: list[T] = []
        done: asyncio.Future[None] = self._loop.create_future()

        def finish(error: Exception | None) -> None:
            if isinstance(error, FencedError):
                self._stop(error)
            settle(done, error)

        self._worker.submit(lambda: results.append(self._driver.transact(work)), finish)
        await done
        return results[0]

    async def close(self) -> None:
        if not self._closed:
            with suppress(TimeoutError):
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self.synced()
        self._closed = True
        self._driver.interrupt()
        self._worker.close()
        self._driver.close()

    def _commit_soon(self) -> None:
        if not self._busy:
            self._busy = True
            self._loop.call_soon(self._commit)

    def _commit(self) -> None:
        batch, self._batch = self._batch, _Batch()
        self._busy = bool(batch.written or batch.callbacks) and not self._closed
        if self._busy:
            self._send(batch)

    def _send(self, batch: _Batch) -> None:
        if self._closed:
            return
        rows: Rows = {}
        for statement, values in batch.changes():
            rows.setdefault(statement, []).append(values)
        # While the database is lost, even an empty commit goes out, to learn when it is back.
        if not (rows or self._refusal):
            self._finish(batch)
            return
        ordered = sorted(rows.items(), key=lambda each: each[0].order)
        self._worker.submit(
            lambda: self._driver.commit(ordered), lambda error: self._sent(batch, rows, error)
        )

    def _sent(self, batch: _Batch, rows: Rows, error: Exception | None) -> None:
        if error is None:
            if self._refusal and not self._closed:
                log.info("The database is back.")
                self._refusal = None
            self._failing = False
            if self.on_commit and rows:
                self._call(self.on_commit, set(rows))
            self._finish(batch)
        elif isinstance(error, FencedError):
            self._stop(error)
            if not error.in_doubt:
                self._refuse(batch.withdraw(), UnreachableError(str(error)))
        elif isinstance(error, LostError):
            self._wait_for_database(batch, error)
        elif isinstance(error, RejectedRowError):
            self._send_without(batch, error)
        else:
            self._keep_written(batch, error)

    def _finish(self, batch: _Batch) -> None:
        self._loop.call_soon(self._commit)
        for callback, changes in batch.callbacks:
            self._call(callback, *([] if changes is None else [None]))

    def _stop(self, error: FencedError) -> None:
        self._closed = self._failing = True
        self._refusal = str(error)
        on_fenced, self._on_fenced = self._on_fenced, None
        if on_fenced:
            self._call(on_fenced)
        self._refuse(self._batch.withdraw(), UnreachableError(self._refusal))

    def _wait_for_database(self, batch: _Batch, error: LostError) -> None:
        """The very same batch goes out again. An offer that may be stored waits for that."""
        if not self._refusal:
            log.error("%s New work is refused until it is back.", error)
        self._failing, self._refusal = True, str(error)
        self._loop.call_later(RETRY_SECONDS, self._send, batch)
        unsent = [] if error.in_doubt else batch.withdraw()
        self._refuse(unsent + self._batch.withdraw(), UnreachableError(self._refusal))

    def _send_without(self, batch: _Batch, error: RejectedRowError) -> None:
        def holds_it(changes: Iterable[Change]) -> bool:
            return any(each is error.statement and row is error.row for each, row in changes)

        if not (verdicts := batch.withdraw(holds_it)):
            log.error("A change to %s can never be stored: %s", error.statement.table, error)
            batch.written = {key: it for key, it in batch.written.items() if not holds_it([it])}
        self._loop.call_soon(self._send, batch)
        self._refuse(verdicts, ConflictError(cannot_store(error)))

    def _keep_written(self, batch: _Batch, error: Exception) -> None:
        if not self._failing:
            log.error("Cannot write to the database, so new work is refused: %s", error)
        self._failing = True
        if not self._closed:
            self._refusal = None
        verdicts, later = batch.withdraw(), self._batch
        later.written = batch.written | later.written
        later.callbacks[:0] = batch.callbacks
        self._loop.call_later(0 if verdicts else RETRY_SECONDS, self._commit)
        told = error if isinstance(error, ConsortiumError) else ConsortiumError(cannot_store(error))
        self._refuse(verdicts, told)

    def _refuse(self, verdicts: list[Verdict], refusal: ConsortiumError) -> None:
        for verdict in verdicts:
            self._call(verdict, refusal)

    def _call(self, callback: Callable[..., None], *arguments: object) -> None:
        try:
            callback(*arguments)
        except Exception:  # One task's fault must not strand the others of its commit.
            log.exception("A commit's callback failed")
