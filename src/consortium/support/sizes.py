"""Sizes as people type them: `512`, `64 MiB`, `1.5GB`."""

import re

from consortium.errors import InvalidRequestError

_SIZE = re.compile(r"([0-9]{1,20}(?:\.[0-9]{1,20})?) *(?:([kmgtp])(i?)b|b)?")


def parse_size(text: str) -> int:
    """Bytes. A KiB is 1024 of them and a kB is 1000, in any letter case."""
    if (match := _SIZE.fullmatch(text.strip().lower())) is None:
        raise InvalidRequestError(f"{text[:40]!r} is not a size; write one like 500 MB or 10 GiB")
    amount, prefix, binary = match.groups()
    power = "kmgtp".index(prefix) + 1 if prefix else 0
    return round(float(amount) * float(1024 if binary else 1000) ** power)
