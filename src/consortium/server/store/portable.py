"""What a query cannot say in the same words to SQLite and to PostgreSQL."""

import json
from collections.abc import Collection
from typing import Any

from sqlalchemy import ARRAY, ColumnElement, Connection, any_, func, literal, select

STREAMED = {"yield_per": 100}
"""Options for a query that is left half read. PostgreSQL would otherwise send every row."""


def on_postgres(connection: Connection) -> bool:
    return connection.dialect.name == "postgresql"


def among(
    connection: Connection, column: ColumnElement[Any], values: Collection[Any]
) -> ColumnElement[bool]:
    """One parameter, however many the values."""
    if on_postgres(connection):
        return column == any_(literal(list(values), ARRAY(column.type)))
    return column.in_(select(func.json_each(json.dumps(list(values))).table_valued("value")))


def used_bytes(connection: Connection) -> int:
    """No less than what the rows take on disk."""
    if on_postgres(connection):
        return int(connection.scalar(select(func.pg_database_size(func.current_database()))))
    pages, free, page_size = (
        connection.exec_driver_sql(f"PRAGMA {name}").scalar_one()
        for name in ("page_count", "freelist_count", "page_size")
    )
    return int((pages - free) * page_size)
