"""Paths as they travel in a task's text."""

import os
import re
from pathlib import Path, PurePath

from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.support.display import printable

CONTENTS = "."
"""The name under which a folder travels when only what it holds is wanted."""
MAX_DEPTH = 128
"""Names in the path of a tree's member."""

_QUOTED = re.compile(r"\$'(.*)'", re.DOTALL)
_NEEDS_ESCAPE = re.compile(r"[\\'\udc80-\udcff]")
_ESCAPE = re.compile(rb"\\(?:x([0-9a-fA-F]{2})|(.?))", re.DOTALL)
_NOT_UTF8 = re.compile(r"[\udc80-\udcff]")


def to_bytes(path: str) -> bytes:
    return path.encode(errors="surrogateescape")


def from_bytes(path: bytes) -> str:
    return path.decode(errors="surrogateescape")


def quote_path(path: str) -> str:
    r"""`path` as valid text: itself, or `$'caf\xe9'` if it holds bytes that are not UTF-8."""
    if not (_NOT_UTF8.search(path) or _QUOTED.fullmatch(path)):
        return path
    return "$'" + _NEEDS_ESCAPE.sub(lambda found: f"\\x{ord(found[0]) & 0xFF:02x}", path) + "'"


def unquote_path(text: str) -> str:
    def byte(escape: re.Match[bytes]) -> bytes:
        if escape[1] is None:
            raise InvalidRequestError(f"In {printable(text)}, a backslash must start a \\xHH.")
        return bytes([int(escape[1], 16)])

    quoted = _QUOTED.fullmatch(text)
    path = from_bytes(_ESCAPE.sub(byte, to_bytes(quoted[1]))) if quoted else text
    if "\0" in path:
        raise InvalidRequestError(f"The path {printable(path)} holds a NUL, as no path can.")
    return path


def host_path(text: str) -> str:
    """The path that a task's argument names. As with scp, a relative one starts at home."""
    # Not through Path, which would drop a closing `/` or `/.`.
    path = os.path.expanduser(unquote_path(text))  # noqa: PTH111
    return path if PurePath(path).is_absolute() else os.path.join(Path.home(), path)  # noqa: PTH118


def copy_name(path: str, separators: str = "/" + os.sep) -> str:
    """The name that a copy of `path` takes in a folder."""
    name = re.split(f"[{re.escape(separators)}]", path.rstrip(separators))[-1]
    return CONTENTS if name in ("", "..") else name


def clash(one: str, other: str) -> ConsortiumError:
    both = f"{printable(one)} and {printable(other)}"
    return ConsortiumError(f"{both} would land under one name. Copy them apart.")


def has_wildcard(path: str) -> bool:
    return any(sign in path for sign in "*?[")
