"""A capability's options: one declaration gives validation, command-line reading and a schema."""

from consortium.framework.options.arguments import (
    options_schema,
    parse_words,
    redact,
    resolve_arguments,
)
from consortium.framework.options.base import SECRET_MASK, Option, OptionError
from consortium.framework.options.bounded import (
    DictionaryValueOption,
    ListValueOption,
    SingleValueOption,
)
from consortium.framework.options.choices import ChoiceValueOption, ToggleableChoicesValueOption
from consortium.framework.options.declaration import collect_options

__all__ = [
    "SECRET_MASK",
    "ChoiceValueOption",
    "DictionaryValueOption",
    "ListValueOption",
    "Option",
    "OptionError",
    "SingleValueOption",
    "ToggleableChoicesValueOption",
    "collect_options",
    "options_schema",
    "parse_words",
    "redact",
    "resolve_arguments",
]
