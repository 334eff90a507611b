"""The options that bound a list, and the notice that it was cut short."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import click

from consortium.support.command_line import notice

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")


def limit_option(default: int = 0) -> Callable[[F], F]:
    return click.option(
        "--limit",
        type=click.IntRange(min=0),
        default=default,
        show_default=bool(default),
        help="The most to list; 0 is all.",
    )


def after_option(key: str) -> Callable[[F], F]:
    return click.option("--after", metavar=key, help="Only those after this one: the next page.")


def before_option(kind: str) -> Callable[[F], F]:
    """For a list that starts with the newest."""
    return click.option(
        "--before", metavar="ID", help=f"Only those older than this {kind}: the next page."
    )


async def up_to(
    limit: int, fetch: Callable[..., Awaitable[list[T]]], key: str, option: str = "--after"
) -> list[T]:
    """`option` is the one that takes the last record's `key` to go on from there."""
    found = await fetch(limit=limit + 1 if limit else None)
    if limit and len(found) > limit:
        found.pop()
        last = getattr(found[-1], key)
        # Once the list has been printed, where it is seen.
        click.get_current_context().call_on_close(
            lambda: notice(f"Stopped at {limit:,}. For more: {option} {last}, or --limit 0.")
        )
    return found
