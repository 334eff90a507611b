"""msgspec's objections to a call, in the words of whoever made it."""

import re

from consortium.errors import InvalidRequestError
from consortium.protocol.access import NAME_PATTERN
from consortium.support.durations import format_duration

_IN_SECONDS = {"ttl", "timeout", "queue_for", "pause"}
_BOUNDS = {"<=": "at most", ">=": "at least", "<": "less than", ">": "more than"}
_TYPES = {
    "str": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "an object",
}
_NAME_RULE = "may hold only letters, digits and _ . @ -, and cannot start with . @ or -"


def invalid(objection: object, field: str = "") -> InvalidRequestError:
    """`field` is for an objection that does not say where it applies."""
    cause, _, place = str(objection).partition(" - at `$")
    field = (place.removesuffix("`") or field).lstrip(".")
    return InvalidRequestError(_sentence(cause, field))


def _sentence(cause: str, field: str) -> str:
    subject, within = (field, f"{field}.") if field else ("The request", "")
    if found := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        return f"There is no field {within + found[1]!r:.120}."
    if found := re.fullmatch(r"Object missing required field `(.*)`", cause):
        return f"{within}{found[1]} is missing."
    if found := re.fullmatch(r"Expected `(\w+)` of length ([<>]=?) (\d+)", cause):
        if found.group(2, 3) == (">=", "1"):
            return f"{subject} must not be empty."
        unit = "characters" if found[1] == "str" else "items"
        return f"{subject} must have {_BOUNDS[found[2]]} {int(found[3]):,} {unit}."
    if found := re.fullmatch(r"Expected `\w+` ([<>]=?) (-?\d+)(?:\.0)?", cause):
        bound = format_duration(int(found[2])) if field in _IN_SECONDS else f"{int(found[2]):,}"
        return f"{subject} must be {_BOUNDS[found[1]]} {bound}."
    if cause == f"Expected `str` matching regex {NAME_PATTERN!r}":
        return f"{subject} {_NAME_RULE}."
    if found := re.fullmatch(r"Expected `(.*)`, got `\w+`", cause):
        kinds = [_TYPES.get(kind, kind) for kind in found[1].split(" | ") if kind != "null"]
        return f"{subject} must be {' or '.join(kinds)}."
    if found := re.fullmatch(r"Invalid enum value (.*)", cause, re.DOTALL):
        return f"{subject} cannot be {found[1]:.120}."
    return f"{subject} is not valid: {cause:.200}."
