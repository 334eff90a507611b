"""Fetches a list a page at a time."""

from collections.abc import Callable
from typing import TypeVar

from consortium.client.connection import Connection
from consortium.protocol.calls import DEFAULT_PAGE, Call

T = TypeVar("T")


async def collect(
    connection: Connection,
    ask: Callable[[str | None, int], Call[list[T]]],
    key: str,
    cursor: str | None,
    limit: int | None,
) -> list[T]:
    """`ask` makes the call for a cursor, which is a record's `key`, and a page size."""
    found: list[T] = []
    while True:
        size = DEFAULT_PAGE if limit is None else min(DEFAULT_PAGE, limit - len(found))
        page = await connection.call(ask(cursor, size))
        found += page
        if len(page) < size or len(found) == limit:
            return found
        cursor = getattr(page[-1], key)
