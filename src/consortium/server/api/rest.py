"""The REST application: a token on every request, one shape of error, and its description."""

import logging
import re
from typing import Any

import msgspec
from litestar import Litestar, Request, Response, Router
from litestar.datastructures import ResponseHeader, State
from litestar.exceptions import HTTPException
from litestar.handlers import HTTPRouteHandler
from litestar.openapi import OpenAPIConfig, ResponseSpec
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.openapi.spec import Components, SecurityScheme

from consortium import __version__
from consortium.errors import AuthenticationError, ConsortiumError
from consortium.protocol.complaints import invalid
from consortium.protocol.limits import MAX_FRAME, MIB
from consortium.server.access.tokens import Tokens
from consortium.server.api import (
    access_routes,
    artifact_routes,
    fleet_routes,
    job_routes,
    schedule_routes,
    task_routes,
)
from consortium.server.api.bridge import PREFIX
from consortium.server.api.monitoring_routes import get_metrics, health, readiness
from consortium.server.api.operations import MAX_ERROR, SERVER_FAULT, Api

_ROUTES: list[Any] = [
    value
    for module in (
        task_routes,
        job_routes,
        schedule_routes,
        fleet_routes,
        artifact_routes,
        access_routes,
    )
    for value in vars(module).values()
    if isinstance(value, HTTPRouteHandler)
]

# Litestar has no class of its own for this.
_CLIENT_LEFT = "client disconnected prematurely"

log = logging.getLogger("consortium.api")


class Error(msgspec.Struct):
    error: str
    message: str


_ERRORS = {
    400: "`invalid`: the request itself is wrong.",
    401: "`unauthenticated`: no valid token.",
    403: "`forbidden`: the caller's role does not allow it.",
    404: "`not_found`.",
    409: "`conflict`: right in itself, but not now or not again.",
    413: "`limit`: the body is too large.",
    429: "`limit`: past a stated limit, or the disk is full.",
    503: "`unreachable` or `unavailable`: an agent, or this node's database, is out of reach.",
}


def make_app(api: Api, tokens: Tokens) -> Litestar:
    for route in [*_ROUTES, get_metrics]:
        route.responses = {
            status: ResponseSpec(Error, description=meaning, generate_examples=False)
            for status, meaning in _ERRORS.items()
        }

    async def authenticate(request: Request[Any, Any, Any]) -> None:
        api.require_service()
        address = request.client.host if request.client else ""
        request.state.session = tokens.authenticate(request.headers.get("Authorization"), address)

    return Litestar(
        [Router(PREFIX, route_handlers=[*_ROUTES, get_metrics]), health, readiness],
        before_request=authenticate,
        state=State({"api": api}),
        exception_handlers={Exception: _error_response},
        request_max_body_size=MAX_FRAME,
        logging_config=None,
        response_headers=[
            ResponseHeader(name="X-Content-Type-Options", value="nosniff"),
            ResponseHeader(name="Cache-Control", value="no-store"),
        ],
        openapi_config=OpenAPIConfig(
            title="Consortium",
            version=__version__,
            path=f"{PREFIX}/openapi.json",
            render_plugins=[JsonRenderPlugin()],
            use_handler_docstrings=True,
            components=Components(
                security_schemes={"token": SecurityScheme(type="http", scheme="bearer")}
            ),
            security=[{"token": []}],
        ),
    )


def _error_response(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    status, code, message = 500, "error", SERVER_FAULT
    if isinstance(error, ConsortiumError):
        status, code, message = error.status, error.code, str(error)
    elif isinstance(error, RecursionError):
        status, code, message = 400, "invalid", "The request is nested too deeply."
    elif isinstance(error, msgspec.ValidationError | UnicodeError):
        status, code, message = 400, "invalid", str(invalid(error))
    elif isinstance(error, HTTPException) and error.status_code == 413:
        status, code, message = 413, "limit", f"A body has at most {MAX_FRAME // MIB} MiB."
    elif isinstance(error, HTTPException) and error.status_code < 500:
        status, message = error.status_code, error.detail
        code = "not_found" if status == 404 else "invalid"
        if isinstance(error.extra, list):
            message = " ".join(map(_objection, error.extra))
    elif isinstance(error, HTTPException) and error.detail == _CLIENT_LEFT:
        status, code, message = 400, "invalid", "The request broke off before its end."
    else:
        log.error("%s %r failed", request.method, request.url.path, exc_info=error)
    headers = {"WWW-Authenticate": "Bearer"} if isinstance(error, AuthenticationError) else None
    body = Error(code, message[:MAX_ERROR].encode(errors="replace").decode())
    return Response(body, status_code=status, headers=headers)


def _objection(detail: dict[str, str]) -> str:
    # Litestar calls the body `data`.
    field = re.sub(r"^data\b", "", detail.get("key", ""))
    return str(invalid(detail.get("message"), field))
