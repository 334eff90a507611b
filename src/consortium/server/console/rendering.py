"""Templates and shipped files. All text is escaped twice: for HTML, and for what would mislead."""

import hashlib
import json
import re
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from litestar import MediaType, Response
from markupsafe import Markup

from consortium import __version__
from consortium.support.display import format_size, inline, printable, table_columns
from consortium.support.durations import format_duration

ASSETS = Path(__file__).with_name("assets")
CONTENT_POLICY = (
    "default-src 'none'; script-src 'self'; connect-src 'self'; img-src 'self'; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'; style-src 'self'"
)
# xterm.js writes its own style sheet, and a style for each cell in a true colour.
_TERMINAL_POLICY = f"{CONTENT_POLICY} 'unsafe-inline'"
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;:]*[mK]")


def render(template: str, status: int, *, terminal: bool = False, **values: Any) -> Response[Any]:
    html = _environment.get_template(f"{template}.html").render(
        values, status=status, terminal=terminal
    )
    headers = {"Content-Security-Policy": _TERMINAL_POLICY} if terminal else {}
    return Response(html, status_code=status, media_type=MediaType.HTML, headers=headers)


@cache
def _asset_address(name: str) -> str:
    return f"/assets/{name}?v={hashlib.sha256((ASSETS / name).read_bytes()).hexdigest()[:12]}"


def _shown(value: object) -> object:
    if isinstance(value, str | bytes) and not isinstance(value, Markup):
        return printable(value, keep_newlines=True)
    return "" if value is None else value


def _utc(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%d %H:%M:%S")


def _relative(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60), ("s", 1)):
        if abs(seconds) >= max(size, 5):
            amount = f"{round(abs(seconds) / size)} {unit}"
            return f"{amount} ago" if seconds > 0 else f"in {amount}"
    return "just now"


def _since(start: datetime, end: datetime | None = None) -> str:
    return format_duration(((end or datetime.now(UTC)) - start).total_seconds())


_environment = Environment(
    loader=PackageLoader(__package__ or ""),
    autoescape=True,
    finalize=_shown,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_environment.globals.update(asset=_asset_address, version=__version__)
_environment.filters.update(
    columns=table_columns,
    exact=lambda value: json.dumps(value, ensure_ascii=False, default=repr),
    inline=inline,
    number="{:,}".format,
    relative=_relative,
    since=_since,
    size=format_size,
    uncoloured=lambda text: _COLOUR_CODE.sub("", text),
    utc=_utc,
    words=lambda name: name.replace("_", " "),
)
