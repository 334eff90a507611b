"""Options that take their value from a fixed list: one of them, or any number."""

from collections.abc import Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from consortium.framework.options.base import Option
from consortium.framework.options.scalars import SCALARS, describe


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _ChoicesOption(Option):
    available_values: Collection[Any] = ()

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        if not isinstance(self.available_values, list | tuple | Set) or not self.available_values:
            yield "available_values must be a list, tuple or set with at least one value"
        for value in self.available_values:
            if SCALARS[self.value_type].accept(value) is None:
                yield (
                    f"available_values holds {describe(value)}, "
                    f"but value_type is {self.value_type.__name__}"
                )
        if len(set(self._choices)) < len(self._choices):
            yield "available_values holds a value twice"

    @cached_property
    def _choices(self) -> list[Any]:
        choices = [self._accept_scalar(value) for value in self.available_values]
        # A set's order changes from one process to the next.
        return sorted(choices) if isinstance(self.available_values, Set) else choices

    def _accept_choice(self, value: object) -> Any:
        accepted = SCALARS[self.value_type].accept(value)
        if accepted not in self._choices:
            raise self._refuse(f"one of {', '.join(map(repr, self._choices))}", value)
        return accepted

    def _choice_schema(self) -> dict[str, Any]:
        return {"type": SCALARS[self.value_type].json_type, "enum": list(self._choices)}


class ChoiceValueOption(_ChoicesOption):
    """Exactly one of `available_values`."""

    def _accept(self, value: object) -> Any:
        return self._accept_choice(value)

    def _value_schema(self) -> dict[str, Any]:
        return self._choice_schema()


class ToggleableChoicesValueOption(_ChoicesOption):
    """Any of `available_values`. The value lists those switched on, once each, as declared."""

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for choice in self._choices:
            if isinstance(choice, str) and _split(choice) != [choice]:
                yield f"{choice!r} in available_values cannot be written in a comma list"

    def read(self, texts: Sequence[str]) -> list[Any]:
        return [SCALARS[self.value_type].read(part) for text in texts for part in _split(text)]

    def _accept(self, value: object) -> list[Any]:
        if not isinstance(value, list | tuple | Set):
            raise self._refuse("a list of the choices to switch on", value)
        switched_on = {self._accept_choice(element) for element in value}
        return [choice for choice in self._choices if choice in switched_on]

    def _value_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self._choice_schema(), "uniqueItems": True}


def _split(text: str) -> list[str]:
    return [part.strip() for part in text.split(",") if part.strip()]
