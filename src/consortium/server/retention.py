"""Removes what is past its age or over its size, oldest first, a little at a time."""

import asyncio
import logging
import re
import time
from collections.abc import Collection, Sequence

from sqlalchemy import Column, Connection, delete, exists, func, select, tuple_
from sqlalchemy.exc import DatabaseError

from consortium.errors import ConsortiumError
from consortium.protocol.limits import MIB
from consortium.server.access import audit
from consortium.server.artifacts.service import artifact_record
from consortium.server.cluster.errands import NameIdsInUse
from consortium.server.orphans import sweep_artifact_files, sweep_spill_files
from consortium.server.quantities import DAY
from consortium.server.settings import Retention
from consortium.server.store.portable import used_bytes
from consortium.server.store.schema import artifacts, events, invites, jobs, tasks
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.stored import TASK_BYTES
from consortium.support.ids import ID_PATTERN

SWEEP_SECONDS = 600
FRESH_SECONDS = 600
"""What ended this recently stays whatever its size, so that its submitter can still read it."""
INVITE_SECONDS = 7 * DAY
"""How long an invite is still refused as expired, and not as unknown."""

_PAGE = 200
_TRANSACTION_BYTES = 1 * MIB
_ID = re.compile(ID_PATTERN.encode())

log = logging.getLogger("consortium.retention")


class InUse:
    """The ids of unfinished jobs and tasks, and of what those tasks name or have read."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self.ids: set[str] = set()
        self._searched: set[bytes] = set()

    async def refresh(self) -> None:
        resources = self._dispatcher.resources
        if resources.node is None:
            self.look_here()
            return
        # The database too, for the tasks that are between two nodes.
        unfinished = select(tasks.c.id, tasks.c.job_id).where(tasks.c.finished_at.is_(None))
        for row in await resources.database.rows(unfinished):
            self.ids.update(filter(None, row))
        self.ids.update(*await resources.node.peers.ask_all(NameIdsInUse()))

    def look_here(self) -> None:
        self.ids.update(self._dispatcher.jobs)
        for task_id, run in self._dispatcher.runs.items():
            self.ids.add(task_id)
            self.ids |= run.artifacts.borrowed
            launched = (run.launch.arguments, run.launch.data) if run.launch else ()
            for data in {run.arguments, *launched} - self._searched:
                self._searched.add(data)
                self.ids.update(found.decode() for found in _ID.findall(data))
        for lane in self._dispatcher.lanes.values():
            self.ids.update(line.task_id for line in lane.lines.values())  # Late output.

    def covers(self, own_id: str, owner_id: str | None, key: str | None) -> bool:
        parent_id = (key or "").partition("/")[0]
        return not self.ids.isdisjoint((own_id, owner_id, parent_id))


class Sweeper:
    def __init__(self, dispatcher: Dispatcher, retention: Retention) -> None:
        self._dispatcher = dispatcher
        self._retention = retention
        self._resources = dispatcher.resources
        self._database = dispatcher.resources.database
        self._files_due = 0.0

    async def run(self) -> None:
        while True:
            try:
                await self.sweep(time.time())
            except (ConsortiumError, DatabaseError, OSError) as error:
                log.warning("Retention will try again later: %s", getattr(error, "orig", error))
            await asyncio.sleep(SWEEP_SECONDS)

    async def sweep(self, now: float) -> None:
        in_use = InUse(self._dispatcher)
        # Files first: on a full disk, they make the room that a transaction needs.
        await sweep_spill_files(self._dispatcher)
        await self._resources.spills.sweep()
        if now >= self._files_due:
            await sweep_artifact_files(self._resources, now)
            self._files_due = now + DAY
        await audit.prune(self._database, now - self._retention.audit_age)
        removed = await self._sweep_artifacts(now, in_use), await self._sweep_tasks(now, in_use)
        if any(removed):
            log.info("Retention removed %d artifact(s) and %d task(s).", *removed)
        self._resources.directory.tokens.forget_expired(now)
        expired = select(invites.c.secret_hash).where(invites.c.expires_at < now - INVITE_SECONDS)
        while rows := await self._database.rows(expired.limit(_PAGE)):
            await self._delete([row[0] for row in rows], invites.c.secret_hash)

    async def _sweep_tasks(self, now: float, in_use: InUse) -> int:
        """Ids sort by time, so the walk ends at the first page that is all too young."""
        excess = await self._database.read(self._task_excess)
        oldest, fresh = now - self._retention.task_age, now - FRESH_SECONDS
        columns = tasks.c.id, tasks.c.key, tasks.c.job_id, tasks.c.created_at, tasks.c.finished_at
        page = select(*columns, TASK_BYTES.label("size")).order_by(tasks.c.id).limit(_PAGE)
        after, removed = "", 0
        while rows := await self._database.rows(page.where(tasks.c.id > after)):
            if all(row.created_at >= (fresh if excess > 0 else oldest) for row in rows):
                break
            await in_use.refresh()
            ids, size = [], 0
            for row in rows:
                after = row.id
                due = (row.finished_at or now) < (fresh if excess > size else oldest)
                if due and not in_use.covers(row.id, row.job_id, row.key):
                    ids.append(row.id)
                    if (size := size + row.size) >= _TRANSACTION_BYTES:
                        break
            job_ids = {row.job_id for row in rows if row.job_id}
            await self._delete(ids, events.c.task_id, tasks.c.id, job_ids=job_ids)
            excess, removed = excess - size, removed + len(ids)
        return removed

    def _task_excess(self, connection: Connection) -> float:
        """Adds the tasks up only if the whole database is over their limit."""
        if used_bytes(connection) <= self._retention.task_size:
            return 0
        total: float = connection.scalar(select(func.sum(TASK_BYTES))) or 0
        return total - self._retention.task_size

    async def _sweep_artifacts(self, now: float, in_use: InUse) -> int:
        service, most = self._resources.artifacts, self._retention.artifact_size
        if most is None:
            most = service.space.limit * 9 // 10
        oldest, fresh = now - self._retention.artifact_age, now - FRESH_SECONDS
        order = artifacts.c.created_at, artifacts.c.id
        page = (
            select(artifacts, tasks.c.key, tasks.c.finished_at)
            .outerjoin(tasks, tasks.c.id == artifacts.c.task_id)
            .order_by(*order)
            .limit(_PAGE)
        )
        after, removed = (0.0, ""), 0
        while rows := await self._database.rows(
            page.where(
                tuple_(*order) > after,
                artifacts.c.created_at < (fresh if service.space.used > most else oldest),
            )
        ):
            after = rows[-1].created_at, rows[-1].id
            await in_use.refresh()
            chosen, excess = [], service.space.used - most
            for row in rows:
                due = (row.finished_at or row.created_at) < (fresh if excess > 0 else oldest)
                busy = row.id in service.growing or in_use.covers(row.id, row.task_id, row.key)
                if due and not busy:
                    chosen.append(artifact_record(row))
                    excess -= row.size
            await asyncio.gather(*map(service.delete, chosen))
            removed += len(chosen)
        return removed

    async def _delete(
        self, keys: Sequence[str], *columns: Column[str], job_ids: Collection[str] = ()
    ) -> None:
        """One transaction, and then as long a pause, which leaves the writer to the tasks."""

        def work(connection: Connection) -> None:
            for column in columns:
                connection.execute(delete(column.table).where(column.in_(keys)))
            if job_ids:  # A job goes with its last task.
                emptied = ~exists().where(tasks.c.job_id == jobs.c.id)
                connection.execute(delete(jobs).where(jobs.c.id.in_(job_ids), emptied))

        if keys:
            started = time.monotonic()
            await self._database.writer.transact(work)
            await asyncio.sleep(time.monotonic() - started)
