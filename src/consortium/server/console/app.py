"""The console's application: its routes, and the headers that every response carries."""

import logging
from contextlib import suppress
from importlib import import_module
from pkgutil import iter_modules
from typing import Any

from litestar import Litestar, Response
from litestar.datastructures import MutableScopeHeaders, State
from litestar.exceptions import HTTPException
from litestar.types import Message, Scope

from consortium.errors import AuthenticationError, ConsortiumError
from consortium.protocol.limits import MIB
from consortium.server.access.tokens import Tokens
from consortium.server.api.operations import SERVER_FAULT, Api
from consortium.server.console import pages
from consortium.server.console.guard import browser_session
from consortium.server.console.rendering import CONTENT_POLICY
from consortium.server.console.routing import ROUTES
from consortium.server.console.visit import Visit

MAX_FORM = 2 * MIB
_HEADERS = {
    "Content-Security-Policy": CONTENT_POLICY,
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # With `no-referrer`, a browser would also leave the origin out of our own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}

log = logging.getLogger("consortium.console")


def make_console(api: Api, tokens: Tokens) -> Litestar:
    for module in iter_modules(pages.__path__):
        import_module(f"{pages.__name__}.{module.name}")
    return Litestar(
        ROUTES,
        state=State({"api": api, "tokens": tokens}),
        request_class=Visit,
        exception_handlers={Exception: _error_page},
        before_send=[_add_headers],
        request_max_body_size=MAX_FORM,
        logging_config=None,
        openapi_config=None,
    )


async def _add_headers(message: Message, _: Scope) -> None:
    if message["type"] == "http.response.start":
        headers = MutableScopeHeaders.from_message(message)
        for name, value in _HEADERS.items():
            headers.setdefault(name, value)


def _error_page(visit: Any, error: Exception) -> Response[Any]:
    assert isinstance(visit, Visit)
    if isinstance(error, AuthenticationError):
        return visit.redirect("/sign-in", next=visit.link() if visit.method == "GET" else None)
    status, message = 500, SERVER_FAULT
    if isinstance(error, ConsortiumError):
        status, message = error.status, str(error)
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status = error.status_code
        message = "There is no page at this address." if status == 404 else error.detail
    else:
        # The route and not the path, which may hold a sign-in link.
        log.error("%s %s failed", visit.method, visit.scope.get("path_template"), exc_info=error)
    # An address with no route has not been through the guard, and its page needs the menu too.
    with suppress(AuthenticationError):
        visit.state.session = browser_session(visit.app.state.tokens, visit.headers, unsafe=False)
    return visit.render("error", status=status, message=message)
