"""A grant's argument patterns.

`*` alone matches anything. In a longer pattern or a list it is part of one plain word, so that
`systemctl restart *` admits no second command or flag, and `/var/log/*` no way out of the folder.
"""

import re
from fnmatch import fnmatchcase
from typing import Any

_NOT_PLAIN = re.compile(r"[^\w.@:/+=,-]", re.ASCII)
_PARENT = re.compile(r"(?<![\w.-])\.\.(?![\w.-])")
_FLAG = re.compile(r"(?<!\S)-")


def admits(pattern: Any, value: Any) -> bool:
    """`value` is None for an option that was left out."""
    return pattern == "*" or _admits_narrowly(pattern, value)


def _admits_narrowly(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, list):
        # A flat list describes a list value word by word. Any other list is alternatives.
        if isinstance(value, list) and not any(isinstance(each, list) for each in pattern):
            return len(pattern) == len(value) and all(map(_admits_word, pattern, value))
        return any(_admits_narrowly(alternative, value) for alternative in pattern)
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(
            key in pattern and admits(pattern[key], member) for key, member in value.items()
        )
    return _admits_word(pattern, value)


def _admits_word(pattern: Any, value: Any) -> bool:
    if not (isinstance(pattern, str) and isinstance(value, str) and "*" in pattern):
        return isinstance(pattern, bool) == isinstance(value, bool) and bool(pattern == value)
    literal = pattern.replace("*", "")
    # The value may have no unsafe character, `..` or flag that the pattern does not spell out.
    return (
        _NOT_PLAIN.findall(value) == _NOT_PLAIN.findall(literal)
        and len(_PARENT.findall(value)) <= len(_PARENT.findall(pattern))
        and len(_FLAG.findall(value)) <= len(_FLAG.findall(pattern))
        and fnmatchcase(value, re.sub(r"[\[?]", r"[\g<0>]", pattern))
    )
