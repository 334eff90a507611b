"""Runs a command's coroutine with a client. Plain asyncio: uvloop takes too long to import."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

from consortium.cli.options import chosen_profile, profile_option
from consortium.client import AsyncClient
from consortium.support.eventloop import report_fault

P = ParamSpec("P")
T = TypeVar("T")


def run_connected(function: Callable[[AsyncClient], Awaitable[T]]) -> T:
    async def main() -> T:
        asyncio.get_running_loop().set_exception_handler(report_fault)
        async with AsyncClient.from_profile(chosen_profile()) as client:
            return await function(client)

    return asyncio.run(main())


def connected(function: Callable[Concatenate[AsyncClient, P], Awaitable[T]]) -> Callable[P, T]:
    """Make `async def f(client, ...)` a command's body, with `--profile`. Put it last.

    What the function returns is the exit code.
    """

    @functools.wraps(function)
    def command(*args: P.args, **kwargs: P.kwargs) -> T:
        return run_connected(lambda client: function(client, *args, **kwargs))

    return profile_option(command)
