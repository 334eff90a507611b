"""A page of a list that the server holds in memory."""

import heapq
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


def page(items: Iterable[T], key: Callable[[T], str], after: str | None, limit: int) -> list[T]:
    """In the order of their keys, from the one that follows `after`."""
    return heapq.nsmallest(limit, (item for item in items if key(item) > (after or "")), key=key)
