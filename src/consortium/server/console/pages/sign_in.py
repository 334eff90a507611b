"""Signing in and out, a user's own account, and the files that pages load."""

import re
from contextlib import suppress

from litestar import Response
from litestar.datastructures import Cookie

from consortium.errors import AuthenticationError, InvalidRequestError, NotFoundError
from consortium.protocol import calls
from consortium.protocol.access import NewToken
from consortium.server.access.sign_in import MIN_PASSWORD, SESSION_SECONDS
from consortium.server.console.guard import COOKIE, browser_session
from consortium.server.console.rendering import ASSETS
from consortium.server.console.routing import Reply, action, page
from consortium.server.console.visit import Visit

# Not `//host` or `/\host`, which a browser takes for another site.
_OWN_PAGE = re.compile(r"/(?![/\\])[!-~]*")
_MEDIA_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_FILES = {path.name: path for path in ASSETS.iterdir()}


@page("/sign-in", public=True)
async def sign_in(visit: Visit) -> Reply:
    return visit.render("sign_in")


@action("/sign-in", form_on=sign_in, public=True)
async def by_password(visit: Visit) -> Reply:
    name, password = visit.text("name") or "", visit.raw("password")
    issued = await visit.app.state.api.sign_in(password, _peer(visit), name)
    return _enter(visit, issued)


@page("/sign-in/{code:str}", public=True)
async def by_link(visit: Visit) -> Reply:
    api = visit.app.state.api
    try:
        return _enter(visit, await api.sign_in(visit.path_params["code"], _peer(visit)))
    except AuthenticationError as error:
        visit.error = error
    # The usual way to use a link twice is to click it again in the browser that it signed in.
    with suppress(AuthenticationError):
        browser_session(visit.app.state.tokens, visit.headers, unsafe=False)
        return visit.redirect("/")
    return await sign_in(visit)


@action("/sign-out")
async def sign_out(visit: Visit) -> Reply:
    await visit.call(calls.RevokeToken, token_id=visit.state.session.id)
    return _with_cookie(visit.redirect("/sign-in"), "", 0)


@page("/account")
async def account(visit: Visit) -> Reply:
    tokens, last = await visit.listing(calls.ListTokens, user=visit.name, after=visit.text("after"))
    return visit.render("account", tokens=tokens, last=last, shortest=MIN_PASSWORD)


@action("/account/password", form_on=account)
async def change_password(visit: Visit) -> Reply:
    password, current = visit.raw("password"), visit.raw("current")
    if password != visit.raw("again"):
        raise InvalidRequestError("The two new passwords differ.")
    await visit.call(calls.SetPassword, name=visit.name, password=password, current=current)
    return visit.redirect("/sign-in" if visit.state.session.ended else "/account", done="password")


@page("/assets/{name:str}", public=True)
async def asset(visit: Visit) -> Reply:
    if (path := _FILES.get(visit.path_params["name"])) is None:
        raise NotFoundError("There is no such file.")
    # Pages name a file with its digest.
    headers = {"Cache-Control": "max-age=31536000, immutable"} if visit.text("v") else {}
    media_type = _MEDIA_TYPES.get(path.suffix, "text/plain")
    return Response(path.read_bytes(), media_type=media_type, headers=headers)


def _peer(visit: Visit) -> str:
    return visit.client.host if visit.client else ""


def _enter(visit: Visit, issued: NewToken) -> Reply:
    wanted = visit.raw("next")
    onward = visit.redirect(wanted if _OWN_PAGE.fullmatch(wanted) else "/")
    return _with_cookie(onward, issued.token, SESSION_SECONDS)


def _with_cookie(reply: Reply, value: str, seconds: int) -> Reply:
    # Lax, so that a link to a task from a chat or a ticket opens signed in.
    reply.set_cookie(
        Cookie(COOKIE, value=value, max_age=seconds, secure=True, httponly=True, samesite="lax")
    )
    return reply
