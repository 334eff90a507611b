"""Puts the console beside the REST API. It is loaded by its first visitor, not at start-up."""

import asyncio

from litestar import Litestar
from litestar.types import ASGIApp, Receive, Scope, Send

from consortium.server.access.tokens import Tokens
from consortium.server.api.operations import Api


def with_console(rest: Litestar, api: Api, tokens: Tokens) -> ASGIApp:
    taken = {_first_segment(route.path) for route in rest.routes}
    loading: asyncio.Task[Litestar] | None = None

    def load() -> Litestar:
        from consortium.server.console.app import make_console

        return make_console(api, tokens)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        nonlocal loading
        if _first_segment(scope["path"]) in taken:
            return await rest(scope, receive, send)
        loading = loading or asyncio.create_task(asyncio.to_thread(load))
        console = await asyncio.shield(loading)
        return await console(scope, receive, send)

    return serve


def _first_segment(path: str) -> str:
    return path.lstrip("/").partition("/")[0]
