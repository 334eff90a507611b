"""`KEY=VALUE`, as typed on a command line or in a form."""

from consortium.errors import InvalidRequestError


def parse_pair(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise InvalidRequestError(f"{text!r} is not KEY=VALUE.")
    return key, value
