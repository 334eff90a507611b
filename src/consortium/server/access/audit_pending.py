"""A cluster's audit records, on their way into the chain.

A record is committed with its act, but unchained, so that nodes never wait for each other. The
leader then chains and indexes them in batches, in the order that it finds them.
"""

from typing import Any

import msgspec
from sqlalchemy import Connection, delete, func, select

from consortium.protocol.audit import GENESIS, Head, chain, stated_hash
from consortium.server.store import locks
from consortium.server.store.database import Database
from consortium.server.store.schema import audit, audit_pending

_BATCH = 500
_LONGEST_FIELD = 300
"""Two of these fit in an entry of an index. No real name is as long."""


class _Fields(msgspec.Struct):
    actor: Any = ""
    action: Any = ""
    agent: Any = ""
    task: Any = ""


async def chain_pending(database: Database) -> None:
    """Chain all that was committed before this call. On SQLite nothing is ever pending."""
    if not database.shared:
        return
    ((last,),) = await database.rows(select(func.max(audit_pending.c.id)))
    while last and await database.writer.transact(lambda each: _chain_some(each, last)):
        pass


def _chain_some(connection: Connection, last: int) -> bool:
    """True if there may be more."""
    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({locks.CHAINING_AUDIT})")
    ids = audit_pending.c.id
    oldest = select(ids).where(ids <= last).order_by(ids).limit(_BATCH)
    chosen = ids == func.any(func.array(oldest.scalar_subquery()))
    taken = connection.execute(delete(audit_pending).where(chosen).returning(audit_pending)).all()
    newest = connection.execute(select(audit).order_by(audit.c.seq.desc()).limit(1)).first()
    head = Head(newest.seq, stated_hash(newest.line)) if newest else Head(0, GENESIS)
    lines = {}
    for _, record in sorted(taken):
        head, lines[head.seq] = chain(head, record)
    connection.exec_driver_sql(
        "INSERT INTO audit SELECT * FROM unnest(%b::bigint[], %b::text[])",
        (list(lines), list(lines.values())),
    )
    index_lines(connection, lines)
    return len(taken) == _BATCH


def index_lines(connection: Connection, lines: dict[int, str]) -> None:
    """Parsed here, since PostgreSQL fails on JSON that is damaged or that mentions a NUL."""
    if lines:
        columns = zip(*map(_fields, lines.values()), strict=True)
        connection.exec_driver_sql(
            "INSERT INTO audit_index (seq, actor, action, agent, task) "
            "SELECT * FROM unnest(%b::bigint[], %b::text[], %b::text[], %b::text[], %b::text[])",
            (list(lines), *map(list, columns)),
        )


def _fields(line: str) -> list[str]:
    try:
        found = msgspec.json.decode(line, type=_Fields)
    except (msgspec.DecodeError, RecursionError):
        found = _Fields()
    values = msgspec.structs.astuple(found)
    return [each[:_LONGEST_FIELD] if isinstance(each, str) else "" for each in values]
