"""Finds audit records by actor, action, agent or task.

The index is a table of its own that is filled in batches, so that no task's commit waits for it.
The few records that it has not reached are searched directly. A cluster indexes each record as
it chains it.
"""

import asyncio
import time
from contextlib import suppress

from sqlalchemy import ColumnElement, Connection, case, delete, func, insert, select
from sqlalchemy.exc import DatabaseError

from consortium.errors import ConsortiumError
from consortium.protocol import calls
from consortium.server.access.audit_pending import chain_pending
from consortium.server.store.database import Database
from consortium.server.store.portable import on_postgres
from consortium.server.store.schema import audit, audit_index
from consortium.server.store.search import Search

CATCH_UP_SECONDS = 5.0
CHAIN_SECONDS = 1.0
_BATCH = 1000
_PAST_EVERY_SEQ = 2**62
_SEARCH = Search("audit_index", "seq", ("action", "actor"))
_FIELDS = ("actor", "action", "agent", "task")
_REACHED = select(func.coalesce(func.max(audit_index.c.seq), 0))


def _field(name: str) -> ColumnElement[str]:
    """Empty if the record has none, or is damaged: it is for `audit verify` to say that."""
    value = case((func.json_valid(audit.c.line), func.json_extract(audit.c.line, f"$.{name}")))
    return func.coalesce(value, "")


def index_some(connection: Connection, most: int = _BATCH) -> bool:
    """Add new records and drop pruned ones. True if there may be more of either."""
    added = 0
    if not on_postgres(connection):
        new = select(audit.c.seq, *map(_field, _FIELDS)).order_by(audit.c.seq).limit(most)
        new = new.where(audit.c.seq > _REACHED.scalar_subquery())
        added = connection.execute(insert(audit_index).from_select(["seq", *_FIELDS], new)).rowcount
    first = connection.scalar(select(func.min(audit.c.seq))) or 0
    pruned = select(audit_index.c.seq).where(audit_index.c.seq < first).limit(most)
    dropped = connection.execute(delete(audit_index).where(audit_index.c.seq.in_(pruned)))
    return most in (added, dropped.rowcount)


async def keep_indexed(database: Database) -> None:
    while True:
        await asyncio.sleep(CHAIN_SECONDS if database.shared else CATCH_UP_SECONDS)
        # If the disk is full or the database lost, the writer says so.
        with suppress(ConsortiumError, DatabaseError):
            await chain_pending(database)
            started = time.monotonic()
            while await database.writer.transact(index_some):
                await asyncio.sleep(time.monotonic() - started)
                started = time.monotonic()


def matching(connection: Connection, call: calls.ReadAudit) -> list[int]:
    """The numbers of the first records that pass the call's filters."""
    first = connection.scalar(select(func.min(audit.c.seq))) or 0
    low = max(call.after, first - 1)
    high = _PAST_EVERY_SEQ if call.before is None else call.before
    given = {"actor": call.actor, "agent": call.agent, "task": call.task_id}
    exact = {name: value for name, value in given.items() if value is not None}
    prefix = call.action or ""

    def scan(seq: ColumnElement[int], fields: dict[str, ColumnElement[str]], low: int) -> list[int]:
        query = select(seq).where(seq > low, seq < high)
        query = query.where(*(fields[name] == value for name, value in exact.items()))
        query = query.where(func.substr(fields["action"], 1, len(prefix)) == prefix)
        query = query.order_by(seq.desc() if call.newest_first else seq).limit(call.limit)
        return list(connection.scalars(query))

    found = []
    if not on_postgres(connection):
        reached = connection.execute(_REACHED).scalar_one()
        found = scan(audit.c.seq, {name: _field(name) for name in _FIELDS}, max(low, reached))
    if call.task_id is not None:
        # As expressions, the other columns cannot tempt SQLite to use their indexes.
        fields = {name: audit_index.c[name].concat("") for name in _FIELDS}
        found += scan(audit_index.c.seq, {**fields, "task": audit_index.c.task}, low)
    else:
        kinds = _SEARCH.values(connection)
        kinds["action"] = {action for action in kinds["action"] if action.startswith(prefix)}
        if call.actor is not None:
            kinds["actor"] &= {call.actor}
        agents = None if call.agent is None else [call.agent]
        found += _SEARCH.keys(
            connection,
            kinds,
            agents,
            between=(low, high),
            limit=call.limit,
            descending=call.newest_first,
        )
    return sorted(found, reverse=call.newest_first)[: call.limit]
