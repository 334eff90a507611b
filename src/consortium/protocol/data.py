"""The `data` of messages, events and results: what JSON holds, and bytes."""

import math
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec

from consortium.errors import InvalidRequestError
from consortium.protocol.limits import MAX_DATA, MAX_DEPTH, MIB

MASK = "********"


def _as_plain(value: str | int | float) -> str | int | float:
    """msgspec refuses a subclass of these, such as NumPy's `float64`."""
    if isinstance(value, str):
        return str.__str__(value)
    return float(value) if isinstance(value, float) else int(value)


_encode = msgspec.msgpack.Encoder(enc_hook=_as_plain).encode
_decode = msgspec.msgpack.Decoder(dict[str, Any]).decode
_PLAIN = frozenset({str, int, bool, bytes, type(None)})
_TOO_DEEP = f"data is nested deeper than {MAX_DEPTH} levels"


class DataError(InvalidRequestError):
    """A value that cannot travel or be stored."""


def encode_data(data: object) -> bytes:
    """Check and encode a mapping. An empty one, or None, is no bytes at all."""
    if data is None:
        return b""
    if not isinstance(data, dict):
        if not isinstance(data, Mapping):
            raise DataError(f"data must be a dict, not {type(data).__name__}")
        data = dict(data)
    if not data:
        return b""
    _check(data, 1)
    try:
        encoded = _encode(data)
    except UnicodeEncodeError:
        raise DataError("data holds text that is not valid Unicode; send it as bytes") from None
    except OverflowError:
        raise DataError("data holds an integer that does not fit in 64 bits") from None
    _check_size(len(encoded), "data")
    return encoded


def decode_data(encoded: bytes) -> dict[str, Any]:
    """Decode and check a mapping, which may come from a peer that is not trusted."""
    if not encoded:
        return {}
    _check_size(len(encoded), "data")
    try:
        data = _decode(encoded)
    except RecursionError:
        raise DataError(_TOO_DEEP) from None
    except (ValueError, TypeError, OverflowError) as error:
        raise DataError(f"data is malformed: {error}") from None
    _check(data, 1)
    return data


def clean_text(text: object) -> str:
    """A message's text as it can be sent and stored."""
    if not isinstance(text, str):
        raise DataError(f"a message must be text, not {type(text).__name__}")
    if text.isascii():
        _check_size(len(text), "a message")
        return str(text)
    encoded = text.encode("utf-8", "backslashreplace")
    _check_size(len(encoded), "a message")
    return encoded.decode()


def describe_error(error: BaseException) -> str:
    """One short, sendable line for an exception from an author's code."""
    try:
        detail = clean_text(str(error)[:4000])
    except Exception:  # Its `__str__` is the author's code too.
        detail = ""
    return f"{type(error).__name__}: {detail}" if detail else type(error).__name__


def mask(value: Any, secrets: Sequence[str]) -> Any:
    """A copy of `value` in which no text or bytes holds one of `secrets`."""
    if not secrets:
        return value
    if isinstance(value, dict):
        return {mask(key, secrets): mask(member, secrets) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [mask(member, secrets) for member in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, MASK)
    elif isinstance(value, bytes):
        for secret in secrets:
            value = value.replace(secret.encode(), MASK.encode())
    elif type(value) in (int, float) and str(value) in secrets:
        return MASK
    return value


def secret_start(data: bytes, secrets: Sequence[str]) -> int:
    """Where the longest end of `data` that may be the start of a secret begins."""
    found, view = len(data), memoryview(data)
    for secret in map(str.encode, secrets):
        start = max(len(data) - len(secret), -1)
        while 0 <= (start := data.find(secret[:1], start + 1)) < found:
            if secret.startswith(view[start:]):
                found = start
    return found


def _check_size(size: int, what: str) -> None:
    if size > MAX_DATA:
        raise DataError(
            f"{what} is too large: {size:,} bytes, past the limit of {MAX_DATA // MIB} MiB; "
            "send it as a payload or store it as an artifact"
        )


def _check(container: dict[Any, Any] | Sequence[Any], depth: int) -> None:
    if depth > MAX_DEPTH:
        raise DataError(_TOO_DEEP)
    members: Any = container
    if isinstance(container, dict):
        for key in container:
            if not isinstance(key, str):
                raise DataError(f"data keys must be text, not {type(key).__name__}")
        members = container.values()
    for member in members:
        if type(member) in _PLAIN:
            continue
        if isinstance(member, dict | list | tuple):
            _check(member, depth + 1)
        elif isinstance(member, float):
            if not math.isfinite(member):
                raise DataError(f"data cannot hold {member}, as JSON cannot")
        elif not isinstance(member, str | int | bytearray | memoryview | uuid.UUID):
            raise DataError(
                f"data cannot hold a {type(member).__name__}: only what JSON holds, and bytes"
            )
