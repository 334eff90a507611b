"""Makes routes of plain functions. Each takes a signed-in user, unless it says `public`."""

from collections.abc import Awaitable, Callable
from typing import Any

from litestar import Response
from litestar.handlers import HTTPRouteHandler

from consortium.errors import AuthenticationError, ConsortiumError
from consortium.server.console.guard import browser_session, check_origin
from consortium.server.console.visit import Visit

Reply = Response[Any]
View = Callable[[Visit], Awaitable[Reply]]

ROUTES: list[HTTPRouteHandler] = []


def page(path: str, *, public: bool = False) -> Callable[[View], View]:
    """A GET."""
    return _route("GET", path, public, None)


def action(
    path: str, *, form_on: View | None = None, public: bool = False
) -> Callable[[View], View]:
    """A POST. If it is refused, `form_on` is shown again with the reason and what was typed."""
    return _route("POST", path, public, form_on)


def _route(method: Any, path: str, public: bool, form_on: View | None) -> Callable[[View], View]:
    unsafe = method != "GET"

    def register(view: View) -> View:
        async def handle(request: Visit) -> Reply:
            if not public:
                tokens = request.app.state.tokens
                request.state.session = browser_session(tokens, request.headers, unsafe=unsafe)
            elif unsafe:
                check_origin(request.headers)
            await request.read_fields()
            try:
                return await view(request)
            except ConsortiumError as error:
                if form_on is None or (isinstance(error, AuthenticationError) and not public):
                    raise
                request.error = error
                return await form_on(request)

        ROUTES.append(HTTPRouteHandler(path, http_method=method, status_code=200)(handle))
        return view

    return register
