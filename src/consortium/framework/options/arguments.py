"""A task's arguments as a whole: validated, read from words, described and redacted.

Every function takes options as `collect_options` returns them.
"""

import difflib
from collections.abc import Mapping, Sequence
from typing import Any

from consortium.framework.options.base import SECRET_MASK, Option, OptionError
from consortium.framework.options.scalars import MAX_SHOWN_CHARACTERS, describe


def resolve_arguments(options: Mapping[str, Option], given: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `given` and fill in defaults. None counts as no value. Raises `OptionError`."""
    for name in given:
        if name not in options:
            raise _unknown(options, str(name))
    arguments = {}
    for name, option in options.items():
        value = given.get(name)
        if value is not None:
            arguments[name] = option.validate(value)
        elif option.default_value is not None:
            arguments[name] = option.default()
        elif option.required:
            raise OptionError(f"option {name!r} is required", name)
    return arguments


def parse_words(options: Mapping[str, Option], words: Sequence[str]) -> dict[str, Any]:
    """Read and validate `NAME=VALUE` words. Defaults and absences are `resolve_arguments`' job."""
    has_secret = any(option.secret for option in options.values())
    texts: dict[str, list[str]] = {}
    for position, word in enumerate(words, 1):
        name, equals, text = word.partition("=")
        if name in options:
            if not equals:
                raise OptionError(f"option {name!r} needs a value: write {name}=VALUE", name)
            texts.setdefault(name, []).append(text)
        elif has_secret and not text.strip("="):
            # Perhaps a secret parted from its name by a space; base64 ends in "=".
            raise OptionError(f"argument {position} is not NAME=VALUE")
        elif not equals:
            known = f"the options are {', '.join(options)}" if options else "it takes no options"
            raise OptionError(f"{describe(word)} is not NAME=VALUE; {known}")
        else:
            raise _unknown(options, name)
    return {name: options[name].validate(options[name].read(texts[name])) for name in texts}


def options_schema(options: Mapping[str, Option]) -> dict[str, Any]:
    """The JSON Schema of the arguments object, with its properties in the order written."""
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "type": "object",
        "properties": {name: option.schema() for name, option in options.items()},
        "required": [
            name
            for name, option in options.items()
            if option.required and option.default_value is None
        ],
        "additionalProperties": False,
    }


def redact(options: Mapping[str, Option], arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A shallow copy of `arguments` with the value of each secret option masked whole."""
    return {
        name: SECRET_MASK if name in options and options[name].secret else value
        for name, value in arguments.items()
    }


def _unknown(options: Mapping[str, Option], name: str) -> OptionError:
    if nearest := difflib.get_close_matches(name[:MAX_SHOWN_CHARACTERS].lower(), options, n=1):
        advice = f"did you mean {nearest[0]!r}?"
    elif options:
        advice = f"the options are {', '.join(options)}"
    else:
        advice = "this capability takes none"
    return OptionError(f"unknown option {describe(name)}; {advice}", name)
