"""Options that take any value within bounds: one, a list of them, or a dictionary of them."""

import operator
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from consortium.framework.options.base import Option
from consortium.framework.options.scalars import SCALARS


class _Bound(NamedTuple):
    attribute: str
    applies_to: tuple[type, ...]
    holds: Callable[[Any, Any], bool]
    wanted: str
    keyword: str


_NUMBERS = (int, float)
_BOUNDS = (
    _Bound("greater_than", _NUMBERS, operator.gt, "more than {}", "exclusiveMinimum"),
    _Bound("greater_than_or_equal_to", _NUMBERS, operator.ge, "at least {}", "minimum"),
    _Bound("less_than", _NUMBERS, operator.lt, "less than {}", "exclusiveMaximum"),
    _Bound("less_than_or_equal_to", _NUMBERS, operator.le, "at most {}", "maximum"),
    _Bound("minimum_length", (str,), lambda v, n: len(v) >= n, "a length from {}", "minLength"),
    _Bound("maximum_length", (str,), lambda v, n: len(v) <= n, "a length up to {}", "maxLength"),
)


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _BoundedOption(Option):
    greater_than: float | None = None
    greater_than_or_equal_to: float | None = None
    less_than: float | None = None
    less_than_or_equal_to: float | None = None
    minimum_length: int | None = None
    maximum_length: int | None = None
    validating_regex: str | re.Pattern[str] | None = None

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        for bound, limit in self._bounds:
            if self.value_type not in bound.applies_to:
                yield f"{bound.attribute} does not apply to value_type {self.value_type.__name__}"
            if SCALARS[float].accept(limit) is None:
                yield f"{bound.attribute} must be a finite number"
        yield from self._count_faults("minimum_length", "maximum_length")
        for low in (self.greater_than, self.greater_than_or_equal_to):
            for high in (self.less_than, self.less_than_or_equal_to):
                if low is None or high is None:
                    continue
                is_open = low == self.greater_than or high == self.less_than
                if low > high or (low == high and is_open):
                    yield f"no value lies between the bounds {low} and {high}"
        if self.validating_regex is not None:
            if self.value_type is not str:
                yield "validating_regex applies only to value_type str"
            try:
                re.compile(self.validating_regex).fullmatch("")
            except (re.error, TypeError) as error:
                yield f"validating_regex is not a pattern for text: {error}"

    def _count_faults(self, *attributes: str) -> Iterator[str]:
        least, most = (getattr(self, attribute) for attribute in attributes)
        for attribute, count in zip(attributes, (least, most), strict=True):
            if count is not None and (type(count) is not int or count < 0):
                yield f"{attribute} must be an int, 0 or more"
        if least is not None and most is not None and least > most:
            yield " is above ".join(attributes)

    @cached_property
    def _bounds(self) -> list[tuple[_Bound, Any]]:
        limits = ((bound, getattr(self, bound.attribute)) for bound in _BOUNDS)
        return [(bound, limit) for bound, limit in limits if limit is not None]

    @cached_property
    def _pattern(self) -> re.Pattern[str] | None:
        return None if self.validating_regex is None else re.compile(self.validating_regex)

    def _accept_bounded(self, value: object) -> Any:
        accepted = self._accept_scalar(value)
        for bound, limit in self._bounds:
            if not bound.holds(accepted, limit):
                raise self._refuse(bound.wanted.format(limit), value)
        if self._pattern is not None and not self._pattern.fullmatch(accepted):
            raise self._refuse(f"text that matches {self._pattern.pattern}", value)
        return accepted

    def _bounded_schema(self) -> dict[str, Any]:
        schema: dict[str, Any] = {"type": SCALARS[self.value_type].json_type}
        schema.update((bound.keyword, limit) for bound, limit in self._bounds)
        # JSON Schema has no flags, and without them a form would refuse values that we accept.
        if self._pattern is not None and self._pattern.flags == re.UNICODE:
            schema["pattern"] = f"^(?:{self._pattern.pattern})$"
        return schema


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class _CollectionOption(_BoundedOption):
    minimum_elements: int | None = None
    maximum_elements: int | None = None

    def faults(self) -> Iterator[str]:
        yield from super().faults()
        yield from self._count_faults("minimum_elements", "maximum_elements")

    def _check_count(self, count: int) -> None:
        if self.minimum_elements is not None and count < self.minimum_elements:
            raise self._refuse(f"{self.minimum_elements} or more values", count)
        if self.maximum_elements is not None and count > self.maximum_elements:
            raise self._refuse(f"{self.maximum_elements} or fewer values", count)

    def _count_schema(self, noun: str) -> dict[str, int]:
        counts = {f"min{noun}": self.minimum_elements, f"max{noun}": self.maximum_elements}
        return {keyword: count for keyword, count in counts.items() if count is not None}


class SingleValueOption(_BoundedOption):
    """One value of `value_type`."""

    def _accept(self, value: object) -> Any:
        return self._accept_bounded(value)

    def _value_schema(self) -> dict[str, Any]:
        return self._bounded_schema()


class ListValueOption(_CollectionOption):
    """A list. `value_type`, the bounds and the pattern apply to each element."""

    def read(self, texts: Sequence[str]) -> list[Any]:
        return [SCALARS[self.value_type].read(text) for text in texts]

    def _accept(self, value: object) -> list[Any]:
        if not isinstance(value, list | tuple):
            raise self._refuse("a list", value)
        self._check_count(len(value))
        return [self._accept_bounded(element) for element in value]

    def _value_schema(self) -> dict[str, Any]:
        return {"type": "array", "items": self._bounded_schema(), **self._count_schema("Items")}


class DictionaryValueOption(_CollectionOption):
    """Values under text keys. `value_type`, the bounds and the pattern apply to each value."""

    def read(self, texts: Sequence[str]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for text in texts:
            key, equals, value = text.partition("=")
            if not equals:
                raise self._refuse(f"{self.name}=KEY=VALUE", text)
            if key in entries:
                raise self._refuse("keys that are given once", key)
            entries[key] = SCALARS[self.value_type].read(value)
        return entries

    def _accept(self, value: object) -> dict[str, Any]:
        if not isinstance(value, Mapping):
            raise self._refuse("a dictionary", value)
        self._check_count(len(value))
        return {self._accept_key(key): self._accept_bounded(entry) for key, entry in value.items()}

    def _accept_key(self, key: object) -> str:
        accepted: str | None = SCALARS[str].accept(key)
        if not accepted:
            raise self._refuse("keys that are text and not empty", key)
        return accepted

    def _value_schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "propertyNames": {"minLength": 1},
            "additionalProperties": self._bounded_schema(),
            **self._count_schema("Properties"),
        }
