"""Lengths of time as people type and read them: `500ms`, `30s`, `1h30m`, `2d`."""

import re

from consortium.errors import InvalidRequestError

MAX_DURATION_DAYS = 3650

_UNIT_MILLISECONDS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}
_NUMBER = r"[0-9]+(?:\.[0-9]+)?|\.[0-9]+"
_DURATION = re.compile("".join(f"(?:({_NUMBER}){unit} *)?" for unit in _UNIT_MILLISECONDS))


def parse_duration(text: str) -> float:
    """Seconds, from a bare number of them or from units that each come once, largest first."""
    text = text.strip()
    match = _DURATION.fullmatch(f"{text}s" if re.fullmatch(_NUMBER, text) else text)
    if not text or match is None:
        raise InvalidRequestError(
            f"{text[:40]!r} is not a duration; write one like 500ms, 30s, 1h30m or 2d"
        )
    amounts = zip(match.groups("0"), _UNIT_MILLISECONDS.values(), strict=True)
    milliseconds = sum(float(amount) * size for amount, size in amounts)
    if milliseconds > MAX_DURATION_DAYS * _UNIT_MILLISECONDS["d"]:
        raise InvalidRequestError(
            f"the duration {text[:40]!r} is too long; the limit is {MAX_DURATION_DAYS}d"
        )
    return milliseconds / 1000


def format_duration(seconds: float) -> str:
    """Rounded for reading: `250ms`, `1.5s`, `1h30m`. Less than nothing is `0s`."""
    if seconds <= 0:
        return "0s"
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 3):.3g}ms"
    if seconds < 59.95:
        return f"{seconds:.3g}s"
    remaining = round(seconds) * 1000
    parts = []
    for unit, size in _UNIT_MILLISECONDS.items():
        amount, remaining = divmod(remaining, size)
        if amount:
            parts.append(f"{amount}{unit}")
    return "".join(parts)
