"""What a browser must show: its cookie, and for anything but a read, that our own page sent it."""

import re
from collections.abc import Mapping

from consortium.errors import AuthenticationError, PermissionDeniedError
from consortium.server.access.caller import Session
from consortium.server.access.tokens import Tokens

COOKIE = "__Host-consortium"
_COOKIE_VALUE = re.compile(rf"(?:^|;)\s*{COOKIE}=([\w-]+)")


def check_origin(headers: Mapping[str, str]) -> None:
    if headers.get("origin", "").lower() != f"https://{headers.get('host', '')}".lower():
        raise PermissionDeniedError(
            "The request did not come from one of the console's own pages. "
            "A proxy in front of the server must pass the Host and Origin headers on unchanged."
        )


def browser_session(tokens: Tokens, headers: Mapping[str, str], *, unsafe: bool) -> Session:
    if unsafe:
        check_origin(headers)
    cookie = _COOKIE_VALUE.search(headers.get("cookie", ""))
    if session := cookie and tokens.find_browser(cookie[1]):
        return session
    raise AuthenticationError("Sign in first.")
