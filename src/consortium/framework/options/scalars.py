"""The four value types: what counts as one, and how one is read from text.

Nothing here raises for a wrong value, so that no exception can carry a secret along.
"""

import math
import re
from collections.abc import Callable
from typing import Any, NamedTuple

MAX_SHOWN_CHARACTERS = 60

_WHOLE = re.compile(r"[+-]?[0-9]{1,64}")
_DECIMAL = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(
    ("false", "no", "off", "0"), False
)


class Scalar(NamedTuple):
    json_type: str
    wanted: str
    accept: Callable[[object], Any]
    """Gives the value as the plain type (an enum member loses its class), or None."""
    read: Callable[[str], Any]
    """Gives the value that the text spells, or the text itself for `accept` to refuse."""


def _accept_text(value: object) -> str | None:
    if isinstance(value, str) and (value.isascii() or not _SURROGATE.search(value)):
        return str.__str__(value)
    return None


def _accept_whole(value: object) -> int | None:
    if isinstance(value, int) and not isinstance(value, bool) and -(2**63) <= value < 2**63:
        return int(value)
    return None


def _accept_number(value: object) -> float | None:
    number = value if isinstance(value, float) else _accept_whole(value)
    return float(number) if number is not None and math.isfinite(number) else None


SCALARS: dict[type, Scalar] = {
    str: Scalar("string", "text (UTF-8)", _accept_text, str),
    int: Scalar(
        "integer",
        "an integer (64-bit)",
        _accept_whole,
        lambda text: int(text) if _WHOLE.fullmatch(text) else text,
    ),
    float: Scalar(
        "number",
        "a finite number",
        _accept_number,
        lambda text: float(text) if _DECIMAL.fullmatch(text) else text,
    ),
    bool: Scalar(
        "boolean",
        "true or false",
        lambda value: value if isinstance(value, bool) else None,
        lambda text: _TRUTH.get(text.lower(), text),
    ),
}


def describe(value: object) -> str:
    """A short, escaped mention of any value, for an error message."""
    if isinstance(value, str):
        return repr(value[:MAX_SHOWN_CHARACTERS]) + "..." * (len(value) > MAX_SHOWN_CHARACTERS)
    if isinstance(value, int) and value.bit_length() > 128:
        return "a larger one"
    if value is None or isinstance(value, int | float):
        return repr(value)
    return f"a value of type {type(value).__name__}"
