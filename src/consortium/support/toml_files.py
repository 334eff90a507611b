"""TOML files that people edit, read into typed structs.

Give each struct `forbid_unknown_fields=True`, so that a misspelt key is an error.
"""

import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from consortium.errors import InvalidRequestError, NotFoundError

T = TypeVar("T")

MAX_FILE_BYTES = 1024 * 1024

_TOML_WORDS = {"object": "table", "str": "quoted text", "array": "[list]"}


def read_toml(path: Path, kind: type[T]) -> T:
    """Raises NotFoundError for a missing file and InvalidRequestError for any other fault."""
    return convert_table(parse_toml(read_text(path), path), kind, path)


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except FileNotFoundError:
        raise NotFoundError(f"{path} does not exist.") from None
    except OSError as error:
        raise InvalidRequestError(f"Cannot read {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise InvalidRequestError(f"{path} is larger than the limit of {MAX_FILE_BYTES} bytes.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InvalidRequestError(f"{path}: line {line} is not UTF-8. Save it as UTF-8.") from None


def parse_toml(text: str, path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InvalidRequestError(f"{path} is not valid TOML: {error}.") from None
    except RecursionError:
        raise InvalidRequestError(f"{path} is nested too deeply.") from None


def convert_table(table: object, kind: type[T], path: Path, name: str = "") -> T:
    """Check one parsed table of `path`. `name` is its header, empty for the whole file."""
    try:
        return msgspec.convert(table, kind)
    except msgspec.ValidationError as error:
        cause, _, location = str(error).partition(" - at `$")
    location = location.removesuffix("`")
    steps = re.findall(r"\[.*?\]|[^.[]+", location)
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", cause, re.DOTALL):
        known = _keys_at(kind, steps)
        hint = suggest(unknown[1], known) or f" The keys are: {', '.join(known)}."
        cause = f"unknown key {unknown[1]!r}.{hint}"
    elif choice := re.fullmatch(r"Invalid enum value (.*)", cause, re.DOTALL):
        cause = f"{choice[1]} is not one of {', '.join(_keys_at(kind, steps))}."
    elif missing := re.fullmatch(r"Object missing required field `(.*)`", cause):
        cause = f"the key {missing[1]!r} is missing."
    else:
        cause = cause.replace(" | null", "")
        cause = re.sub(r"`(\w+)`", lambda word: _TOML_WORDS.get(word[1], word[1]), cause) + "."
    key = (name + location).lstrip(".")
    raise InvalidRequestError(f"{path}, at {key}: {cause}" if key else f"{path}: {cause}")


def suggest(word: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the nearest known word; or nothing."""
    import difflib

    nearest = difflib.get_close_matches(word.lower(), list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def write_toml(path: Path, value: object) -> None:
    """Write a struct or a dict as a private file."""
    from consortium.support.files import write_private

    write_private(path, format_toml(value).encode())


def format_toml(value: object) -> str:
    """TOML has no null, so `None` is left out."""
    import tomlkit

    return tomlkit.dumps(_without_none(msgspec.to_builtins(value)))


def _without_none(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_none(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_without_none(item) for item in value]
    return value


def _keys_at(kind: type, steps: list[str]) -> list[str]:
    """The keys of the struct, or the values of the enum, that `steps` lead to from `kind`."""
    from msgspec import inspect

    def walk(node: inspect.Type, steps: list[str]) -> list[str]:
        match node:
            case inspect.StructType(fields=fields) if not steps:
                return [field.encode_name for field in fields]
            case inspect.StructType(fields=fields):
                return walk(next(f.type for f in fields if f.encode_name == steps[0]), steps[1:])
            case inspect.EnumType(cls=choices):
                return [str(choice.value) for choice in choices]
            case inspect.UnionType(types=members):
                return [key for member in members for key in walk(member, steps)]
            case inspect.CollectionType(item_type=inner) | inspect.DictType(value_type=inner):
                return walk(inner, steps[1:])
        return []

    return walk(inspect.type_info(kind), steps)
