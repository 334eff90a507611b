"""What `policy.toml` may say. Whatever would not narrow as it seems to is an error."""

import re
from pathlib import Path
from typing import Annotated

import msgspec

from consortium.errors import InvalidRequestError
from consortium.support.toml_files import convert_table, parse_toml, suggest

# The keys that each stock handler enforces.
STOCK_KEYS = {
    "ping": (),
    "facts": (),
    "processes": (),
    "exec": ("argv", "users"),
    "shell": ("users",),
    "download": ("paths",),
    "tail": ("paths",),
    "ls": ("paths",),
    "upload": ("paths", "users"),
}


class Limits(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    """One handler's table. An absent key is `None`; an empty list permits nothing."""

    argv: list[Annotated[list[str], msgspec.Meta(min_length=1)]] | None = None
    paths: list[str] | None = None
    users: list[str] | None = None


class _Top(msgspec.Struct, forbid_unknown_fields=True):
    allow: list[str]


def parse_policy(text: str, path: Path) -> dict[str, Limits | None]:
    """Each allowed handler, with its table if it has one."""
    document = parse_toml(text, path)
    tables = {name: value for name, value in document.items() if isinstance(value, dict)}
    for name, value in document.items():
        if name in Limits.__struct_fields__ and name not in tables:
            raise InvalidRequestError(
                f"{path}: {name!r} belongs under a handler's table, such as [exec] or [download]."
            )
        if name in tables and "allow" in value:
            raise InvalidRequestError(f"{path}: move 'allow' from [{name}] to the top of the file.")
    top = {name: value for name, value in document.items() if name not in tables}
    policy: dict[str, Limits | None] = dict.fromkeys(convert_table(top, _Top, path).allow)
    for name in policy:
        if problem := name_problem(name):
            raise InvalidRequestError(f"{path}, at allow: {problem}")
    for name, table in tables.items():
        if name not in policy:
            hint = suggest(name, policy) or " Add it to 'allow', or remove the table."
            raise InvalidRequestError(f"{path}: [{name}] is for no allowed handler.{hint}")
        policy[name] = limits = convert_table(table, Limits, path, name)
        if problem := _keys_problem(name, list(table)) or _values_problem(limits):
            raise InvalidRequestError(f"{path}, at [{name}]: {problem}")
    return policy


def name_problem(name: str) -> str | None:
    if not re.fullmatch(r"\w[\w.-]*", name):
        return f"{name!r} is not a handler's name. Name each handler by itself, in full."
    if name not in STOCK_KEYS and name.lower() in STOCK_KEYS:
        return f"write {name!r} as {name.lower()!r}."
    return None


def _keys_problem(handler: str, keys: list[str]) -> str | None:
    if not keys:
        return "an empty table narrows nothing. Give it a key, or remove it."
    enforced = STOCK_KEYS.get(handler, keys)
    for key in keys:
        if key not in enforced:
            others = f"It uses: {', '.join(enforced)}." if enforced else "It cannot be narrowed."
            return f"{handler} does not use {key!r}. {others}"
    return None


def _values_problem(limits: Limits) -> str | None:
    for pattern in limits.paths or ():
        if not Path(pattern).is_absolute() or "\0" in pattern:
            return f"the path {pattern!r} is not an absolute path."
        if ".." in Path(pattern).parts:
            return f"write the path {pattern!r} without '..'."
        if "**" in pattern:
            return f"'**' in {pattern!r} is not supported. A folder covers all that is below it."
    for program, *arguments in limits.argv or ():
        if not arguments and " " in program and not Path(program).is_absolute():
            return f"write the command {program!r} word by word: {program.split()!r}."
    return None
