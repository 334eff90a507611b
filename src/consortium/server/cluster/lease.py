"""A node's membership. It counts a beat up, and fences any node whose beat has stood still.

No two clocks are compared. A node is fenced only by one that has itself watched it for a whole
lease, with the database answering all along, so an outage of the database fences nobody.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection, column, delete, func, insert, select, table, update
from sqlalchemy.exc import SQLAlchemyError

from consortium import __version__
from consortium.errors import UnreachableError
from consortium.server.store import locks
from consortium.server.store.database import Database
from consortium.server.store.schema import agents, leases, mail, nodes

BEATS_IN_A_LEASE = 8
NO_DATABASE = "This node cannot reach its database, so it takes no work."
_activity = table("pg_stat_activity", column("pid"), column("application_name"))

T = TypeVar("T")

log = logging.getLogger("consortium.cluster")


class Lease:
    id: int

    def __init__(self, database: Database, seconds: float) -> None:
        self.lost = asyncio.Event()
        """Set once the node is fenced. It can then only start afresh."""
        self._database = database
        self._seconds = seconds
        # Threads of its own, so that no amount of work holds up a beat.
        self._threads = ThreadPoolExecutor(2, "lease")
        self._good_since = self._good_until = 0.0
        self._watched: dict[int, tuple[int, float]] = {}

    @property
    def is_good(self) -> bool:
        """While it is, no other node can have fenced this one."""
        return time.monotonic() < self._good_until and not self.lost.is_set()

    @property
    def good_for(self) -> float:
        """Seconds since the node joined, or got its database back."""
        return time.monotonic() - self._good_since if self.is_good else 0

    async def take(self, name: str, api_address: str, admit: Callable[[Connection], None]) -> None:
        """Join the cluster, unless `admit` raises. One node joins at a time."""
        row = {"token": self._database.token, "name": name, "version": __version__}
        started = time.monotonic()

        def join(connection: Connection) -> int:
            # So that ids appear in order: the lowest one leads.
            connection.execute(select(func.pg_advisory_xact_lock(locks.JOINING)))
            admit(connection)
            adding = insert(nodes).values(
                **row, api_address=api_address, started_at=time.time(), draining=False
            )
            node_id: int = connection.execute(adding.returning(nodes.c.id)).scalar_one()
            connection.execute(insert(leases).values(node=node_id, beat=0))
            return node_id

        self.id = await self._transact(join)
        self._renew(started)
        self._database.writer.serve_as(self.id, self.lost.set)

    async def keep(self) -> None:
        while not self.lost.is_set():
            started = time.monotonic()
            try:
                beats = await asyncio.get_running_loop().run_in_executor(self._threads, self._beat)
            except SQLAlchemyError:
                beats, self._watched = None, {}
            if beats is not None and self.id not in beats:
                self.lost.set()
            elif beats is not None:
                self._watch(beats, started)
            await asyncio.sleep(self._seconds / BEATS_IN_A_LEASE)

    async def fence_the_silent(self, on_fenced: Callable[[], None]) -> None:
        while True:
            await asyncio.sleep(self._seconds / BEATS_IN_A_LEASE / 2)
            latest = self._good_until - self._seconds
            for node_id, (beat, since) in list(self._watched.items()):
                if (beat < 0 or latest - since > self._seconds) and self.is_good:
                    with suppress(UnreachableError):
                        if await self._transact(partial(_end_lease, node_id, beat)):
                            await self._fence(node_id)
                            on_fenced()

    async def fence_former_self(self, token: str) -> None:
        """The data folder's lock shows that it is dead, so its lease need not run out."""
        for row in await self._database.rows(select(nodes.c.id).where(nodes.c.token == token)):
            await self._fence(row.id)

    async def give_up(self) -> None:
        self._good_until = 0
        with suppress(UnreachableError, TimeoutError):
            async with asyncio.timeout(self._seconds / 2):
                await self._transact(lambda connection: _remove(connection, self.id))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _beat(self) -> dict[int, int]:
        """Every node's beat. One whose lease is gone, and is half fenced, has -1."""
        counting = update(leases).where(leases.c.node == self.id).values(beat=leases.c.beat + 1)
        everyone = select(nodes.c.id, func.coalesce(leases.c.beat, -1))
        everyone = everyone.outerjoin(leases, leases.c.node == nodes.c.id)
        with self._database.engine.connect() as connection:
            connection.execution_options(isolation_level="AUTOCOMMIT")
            if not connection.execute(counting).rowcount:
                return {}
            return {row[0]: row[1] for row in connection.execute(everyone)}

    def _watch(self, beats: dict[int, int], started: float) -> None:
        now = time.monotonic()
        # After a pause of our own, the others may have been held up by the same cause.
        unbroken = now < self._good_until - self._seconds / 2
        before = self._watched if unbroken else {}
        self._watched = {
            node_id: before[node_id] if before.get(node_id, (None,))[0] == beat else (beat, now)
            for node_id, beat in beats.items()
            if node_id != self.id
        }
        self._renew(started)

    def _renew(self, started: float) -> None:
        if not self.is_good:
            self._good_since = time.monotonic()
        self._good_until = started + self._seconds

    async def _fence(self, node_id: int) -> None:
        def fence(connection: Connection) -> str | None:
            # A frozen node may hold locks, in the middle of a commit.
            session = select("consortium-" + nodes.c.token).where(nodes.c.id == node_id)
            ending = select(func.pg_terminate_backend(_activity.c.pid))
            connection.execute(ending.where(_activity.c.application_name.in_(session)))
            return _remove(connection, node_id)

        if name := await self._transact(fence):
            log.warning("The node %s has gone silent, and is fenced off.", name)

    async def _transact(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self._database.engine.connect() as connection:
                connection.execution_options(isolation_level="READ COMMITTED")
                # This node may itself freeze here, with locks that the others need.
                for limit in ("idle_in_transaction_session_timeout", "lock_timeout"):
                    milliseconds = str(int(self._seconds * 500))
                    connection.execute(select(func.set_config(limit, milliseconds, True)))
                result = work(connection)
                connection.commit()
                return result

        try:
            return await asyncio.get_running_loop().run_in_executor(self._threads, run)
        except SQLAlchemyError as error:
            raise UnreachableError(f"The database failed: {getattr(error, 'orig', '')}") from None


def _end_lease(node_id: int, beat: int, connection: Connection) -> bool:
    """False if the node has beaten again at the last moment."""
    still = delete(leases).where(leases.c.node == node_id, leases.c.beat == beat)
    return beat < 0 or bool(connection.execute(still).rowcount)


def _remove(connection: Connection, node_id: int) -> str | None:
    gone = connection.execute(delete(nodes).where(nodes.c.id == node_id).returning(nodes.c.name))
    name: str | None = gone.scalar()
    connection.execute(delete(leases).where(leases.c.node == node_id))
    connection.execute(
        delete(mail).where(mail.c.node <= node_id, ~mail.c.node.in_(select(nodes.c.id)))
    )
    connection.execute(update(agents).where(agents.c.node == node_id).values(node=None))
    return name
