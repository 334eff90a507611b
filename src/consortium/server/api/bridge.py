"""From an HTTP request to a call."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, TypeVar

import msgspec
from litestar import Request

from consortium.protocol import calls
from consortium.server.access.caller import Session

PREFIX = "/api/v1"
BYTES = "application/octet-stream"

T = TypeVar("T")
Http = Request[Any, Any, Any]


async def perform(request: Http, kind: type[calls.Call[T]], **fields: Any) -> T:
    # Converted rather than constructed, so that the call's own bounds are checked.
    call = msgspec.convert(fields, kind)
    session: Session = request.state.session
    waiting = asyncio.current_task()
    assert waiting
    session.streams.add(waiting.cancel)
    try:
        result: T = await request.app.state.api.perform(session, call)
    except asyncio.CancelledError:
        session.check()
        raise
    finally:
        session.streams.discard(waiting.cancel)
    return result


async def begun(items: AsyncIterator[T]) -> AsyncIterator[T]:
    """Take the first item now, while a refusal can still be the response's status."""
    first = await anext(items, None)

    async def all_items() -> AsyncIterator[T]:
        if first is not None:
            yield first
        async for item in items:
            yield item

    return all_items()
