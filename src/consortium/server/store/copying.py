"""Copies SQLite's tables to PostgreSQL, and proves the copies equal."""

from collections.abc import Iterator
from typing import Any

import msgspec
import psycopg
from blake3 import blake3
from sqlalchemy import Connection, Executable, Select, Table, case, exists, null, select

from consortium.errors import ConsortiumError
from consortium.server.store import schema
from consortium.server.store.driver import first_line, storable

_ROWS_AT_ONCE = 200

_pack = msgspec.msgpack.Encoder().encode


class _Tally:
    """The number of rows, and a digest that does not depend on their order."""

    def __init__(self) -> None:
        self.rows = self.digest = 0

    def over(self, connection: Connection, query: Executable) -> Iterator[list[Any]]:
        for found in connection.execute(query, execution_options={"yield_per": _ROWS_AT_ONCE}):
            row = [storable(each) if isinstance(each, str) else each for each in found]
            self.rows += 1
            self.digest += int.from_bytes(blake3(_pack(row)).digest())
            yield row


def copy_table(source: Connection, target: Connection, table: Table) -> int:
    """Into an empty table, within the caller's transaction. Returns the number of rows."""
    columns = select(*(each for each in table.c if each is not schema.agents.c.changed))
    names = ", ".join(f'"{each.name}"' for each in columns.selected_columns)
    sent, found = _Tally(), _Tally()
    target.exec_driver_sql(f"LOCK {table.name}")
    link: Any = target.connection.driver_connection
    try:
        with link.cursor().copy(f"COPY {table.name} ({names}) FROM STDIN") as copy:
            for row in sent.over(source, _tasks() if table is schema.tasks else columns):
                copy.write_row(row)
    except psycopg.Error as error:
        raise ConsortiumError(f"Cannot copy the table {table.name}: {first_line(error)}.") from None
    for _ in found.over(target, columns):
        pass
    if vars(sent) != vars(found):
        raise ConsortiumError(
            f"The copy of the table {table.name} differs from the original "
            f"({found.rows} rows for {sent.rows})."
        )
    return sent.rows


def _tasks() -> Select[*tuple[Any, ...]]:
    """SQLite trusts a client that calls its key new. The first task to bear a key keeps it."""
    tasks, earlier = schema.tasks.c, schema.tasks.alias().c
    repeated = exists().where(
        earlier.key == tasks.key,
        earlier.submitted_by.concat("") == tasks.submitted_by,
        earlier.id.concat("") < tasks.id,
    )
    key = case((repeated, null()), else_=tasks.key)
    return select(*(key if each is tasks.key else each for each in tasks))
