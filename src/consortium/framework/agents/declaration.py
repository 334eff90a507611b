"""Checks and normalises a capability's class attributes when the class is defined."""

import inspect
import re
from collections.abc import Set
from typing import Any

from consortium.framework.agents.platforms import SupportedOS
from consortium.framework.options import Option, collect_options
from consortium.framework.techniques import resolve_techniques

NAME = re.compile(r"\w[\w.:-]{0,127}")
BUILTIN_PREFIX = "builtin."


def check_declaration(cls: Any) -> None:
    owner = cls.__name__

    def refuse(attribute: str, expected: str) -> TypeError:
        found = getattr(cls, attribute, None)
        return TypeError(f"{owner}.{attribute} must be {expected}, not {found!r}")

    # Being abstract is not inherited.
    cls.abstract = vars(cls).get("abstract", False)
    for flag in ("abstract", "requires_admin", "resumable"):
        if not isinstance(getattr(cls, flag), bool):
            raise refuse(flag, "True or False")
    if not cls.abstract:
        if not getattr(cls, "name", None):
            raise TypeError(f"{owner}.name is missing; set it, or set abstract = True")
        if not isinstance(cls.name, str) or not NAME.fullmatch(cls.name):
            raise refuse("name", "one word of letters, digits and _ . : -")
        if cls.name.startswith(BUILTIN_PREFIX):
            raise refuse("name", f"a name that does not start with {BUILTIN_PREFIX!r}")
    if not isinstance(cls.description, str):
        raise refuse("description", "text")
    if not _is_collection_of(cls.authors, str):
        raise refuse("authors", "a set of names")
    oses = cls.supported_oses
    if not (_is_collection_of(oses, str) and oses and set(oses) <= set(SupportedOS)):
        raise refuse("supported_oses", "a set of SupportedOS values that is not empty")
    for method in ("on_launch", "on_execute"):
        function = inspect.unwrap(getattr(cls, method))
        if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
            raise TypeError(f"{owner}.{method} must be an `async def`")

    cls.authors = set(cls.authors)
    cls.supported_oses = {SupportedOS(os) for os in oses}
    cls.mitre_attack_techniques = resolve_techniques(owner, cls.mitre_attack_techniques)
    options: dict[str, Option] = {}
    for ancestor in reversed(cls.__mro__):
        options |= collect_options(owner, vars(ancestor).get("options", ()))
    cls.options = options


def _is_collection_of(value: object, kind: type) -> bool:
    return isinstance(value, Set | list | tuple) and all(isinstance(each, kind) for each in value)
