"""Checks a class's `options` attribute when the class is defined."""

from collections.abc import Mapping, Set

from consortium.framework.options.base import Option, OptionError


def collect_options(owner: str, declared: object) -> dict[str, Option]:
    """The options by name, in the order written; or `TypeError`, naming the class `owner`."""
    where = f"{owner}.options"
    if not isinstance(declared, Set | list | tuple | Mapping):
        raise TypeError(f"{where} must be a set of options, not {type(declared).__name__}")
    listed = list(declared.values() if isinstance(declared, Mapping) else declared)
    for option in listed:
        if not isinstance(option, Option):
            raise TypeError(f"{where} holds {option!r}, which is not an option")
    if isinstance(declared, Set):
        listed.sort(key=lambda option: option.creation_order)

    options: dict[str, Option] = {}
    for option in listed:
        if fault := next(option.faults(), None):
            raise TypeError(f"{where}: option {option.name!r}: {fault}")
        if option.name in options:
            raise TypeError(f"{where}: two options are named {option.name!r}")
        if isinstance(declared, Mapping) and declared.get(option.name) is not option:
            raise TypeError(f"{where}: option {option.name!r} must have its name as its key")
        try:
            option.default()
        except OptionError as error:
            raise TypeError(f"{where}: wrong default_value: {error}") from None
        options[option.name] = option
    return options
