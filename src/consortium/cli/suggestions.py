"""Names from the server, for Tab. Any fault, or a slow server, gives none and prints nothing."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Sequence

import click

from consortium.cli.options import chosen_profile
from consortium.client import Agent, AsyncClient, Capability
from consortium.errors import ConsortiumError

MAX_SUGGESTIONS = 200
PATIENCE_SECONDS = 2.0

# The shell's script expands what it is given, and a leading dash would make an option of it.
_PLAIN = re.compile(r"(?!-)[\w.-]*")


def agent_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    """Completes the last name of a comma list."""
    earlier, comma, start = typed.rpartition(",")
    names = _ask(ctx, start, lambda client: client.list_agents(f"{start}*", limit=MAX_SUGGESTIONS))
    return [earlier + comma + name for name in names]


def capability_names(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    return _ask(ctx, typed, AsyncClient.list_capabilities)


def _ask(
    ctx: click.Context,
    start: str,
    fetch: Callable[[AsyncClient], Awaitable[Sequence[Agent | Capability]]],
) -> list[str]:
    async def ask() -> Sequence[Agent | Capability]:
        client = AsyncClient.from_profile(chosen_profile())
        async with client, asyncio.timeout(PATIENCE_SECONDS):
            return await fetch(client)

    try:
        with ctx.scope(cleanup=False):
            found = asyncio.run(ask()) if _PLAIN.fullmatch(start) else ()
    except (ConsortiumError, TimeoutError):
        return []
    return [x.name for x in found if x.name.startswith(start) and _PLAIN.fullmatch(x.name)]
