"""The audit log. A record goes into the same commit as the act that it records."""

import time
from datetime import datetime
from typing import Any

import msgspec
from sqlalchemy import Connection, delete, select

from consortium.protocol import calls
from consortium.protocol.audit import PRUNED
from consortium.protocol.limits import MIB
from consortium.server.access.audit_index import matching
from consortium.server.access.audit_pending import chain_pending
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.portable import STREAMED, among
from consortium.server.store.times import moment
from consortium.server.store.writer import Change

SERVER = "(server)"
"""The actor of what nobody asked for. No user can have this name."""
_PAGE_BYTES = 8 * MIB
_PRUNED_AT_ONCE = 2000

_encode = msgspec.json.Encoder().encode


class _Dated(msgspec.Struct):
    time: datetime


def entry(actor: str, action: str, **details: Any) -> Change:
    record = {"time": moment(time.time()), "actor": actor, "action": action, **details}
    return statements.APPEND_AUDIT, {"record": _encode(record).decode()}


async def read_lines(database: Database, call: calls.ReadAudit) -> list[str]:
    """The lines as they are stored, so that their reader can check them."""
    await chain_pending(database)
    table = schema.audit.c
    query = select(table.line).order_by(table.seq.desc() if call.newest_first else table.seq)
    query = query.where(table.seq > call.after).limit(call.limit)
    if call.before is not None:
        query = query.where(table.seq < call.before)
    filtered = any(each is not None for each in (call.actor, call.action, call.agent, call.task_id))

    def read(connection: Connection) -> list[str]:
        chosen = query
        if filtered:
            chosen = query.where(among(connection, table.seq, matching(connection, call)))
        lines, size = [], 0
        with connection.scalars(chosen, execution_options=STREAMED) as found:
            for line in found:
                lines.append(line)
                if (size := size + len(line)) > _PAGE_BYTES:
                    break
        return lines

    return await database.read(read)


async def prune(database: Database, before: float) -> None:
    """Drop the records from before that time, leaving word of it in the chain."""
    await chain_pending(database)
    table, cutoff = schema.audit.c, moment(before)

    def last_expired(connection: Connection) -> int:
        last, in_order = 0, select(table.seq, table.line).order_by(table.seq)
        with connection.execute(in_order, execution_options=STREAMED) as rows:
            for seq, line in rows:
                if msgspec.json.decode(line, type=_Dated).time >= cutoff:
                    break
                last = seq
        return last

    if not (through := await database.read(last_expired)):
        return
    await database.writer.commit(entry(SERVER, PRUNED, through=through))
    await chain_pending(database)
    oldest = select(table.seq).where(table.seq <= through).order_by(table.seq)
    step = delete(schema.audit).where(table.seq.in_(oldest.limit(_PRUNED_AT_ONCE)))
    while await database.writer.transact(lambda connection: connection.execute(step).rowcount):
        pass
