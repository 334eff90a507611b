"""Keeping a dict that serves as a cache within its bound."""

from typing import Any


def drop_oldest(entries: dict[Any, Any], most: int) -> None:
    """Call after each insertion."""
    if len(entries) > most:
        del entries[next(iter(entries))]
