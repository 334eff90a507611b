"""What every kind of option shares.

Constructors check nothing: `collect_options` does, since it can name the class at fault. A given
value enters a message only through `Option._refuse`, which leaves a secret out.
"""

import copy
import inspect
import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from consortium.errors import InvalidRequestError
from consortium.framework.options.scalars import SCALARS, describe
from consortium.protocol.data import MASK

SECRET_MASK = MASK

_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")
_creations = itertools.count()


class OptionError(InvalidRequestError):
    """An argument is unknown, missing or wrong. `option` is its name, or "" if it has none."""

    def __init__(self, message: str, option: str = "") -> None:
        super().__init__(message)
        self.option = option


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Option(ABC):
    """One named argument of a capability. Immutable, and hashed by identity.

    `validating_function` gets the whole value once every other check has passed. It refuses by
    returning False, or by raising `ValueError` with the reason.
    """

    name: str = ""
    description: str = ""
    required: bool = False
    value_type: type = str
    default_value: Any = None
    validating_function: Callable[[Any], object] | None = None
    secret: bool = False
    creation_order: int = field(init=False, default_factory=_creations.__next__)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def validate(self, value: object) -> Any:
        """The value in its plain form, sharing nothing with the one given; or `OptionError`."""
        accepted = self._accept(value)
        if self.validating_function is not None:
            self._consult(self.validating_function, copy.copy(accepted))
        return accepted

    def default(self) -> Any:
        """A copy of the default, or None."""
        return None if self.default_value is None else copy.copy(self._validated_default)

    def read(self, texts: Sequence[str]) -> Any:
        """The value spelled by what followed each `NAME=`, still to be validated."""
        if len(texts) > 1:
            raise self._error(f"takes one value, but was given {len(texts)} times")
        return SCALARS[self.value_type].read(texts[0])

    def schema(self) -> dict[str, Any]:
        schema = self._value_schema()
        if self.description:
            schema["description"] = self.description
        if self.secret:
            schema["writeOnly"] = True
        elif self.default_value is not None:
            schema["default"] = self.default()
        return schema

    def faults(self) -> Iterator[str]:
        """What is wrong with the declaration. Take only the first: later checks rely on it."""
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            yield "needs a name of letters, digits, '_', '-' and '.' that starts with a letter"
        if not isinstance(self.description, str):
            yield "description must be a str"
        for flag in ("required", "secret"):
            if not isinstance(getattr(self, flag), bool):
                yield f"{flag} must be True or False"
        if not any(self.value_type is known for known in SCALARS):
            yield "value_type must be str, int, float or bool"
        function = self.validating_function
        if function is not None and (
            not callable(function) or inspect.iscoroutinefunction(function)
        ):
            yield "validating_function must be a plain function, not async"

    @abstractmethod
    def _accept(self, value: object) -> Any: ...

    @abstractmethod
    def _value_schema(self) -> dict[str, Any]: ...

    @cached_property
    def _validated_default(self) -> Any:
        return self.validate(self.default_value)

    def _accept_scalar(self, value: object) -> Any:
        scalar = SCALARS[self.value_type]
        accepted = scalar.accept(value)
        if accepted is None:
            raise self._refuse(scalar.wanted, value)
        return accepted

    def _consult(self, function: Callable[[Any], object], value: object) -> None:
        reason = ""
        try:
            verdict = function(value)
            if verdict is None or verdict:
                return
        except Exception as error:  # The author's code, whose exception may quote a secret.
            if not self.secret:
                kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                reason = f"{kind}{error}"
        # Raised out here, since even `from None` would keep the first exception as context.
        raise self._error(f"is not valid: {reason or 'its validating function refused it'}")

    def _error(self, problem: str) -> OptionError:
        return OptionError(f"option {self.name!r} {problem}", self.name)

    def _refuse(self, wanted: str, value: object) -> OptionError:
        return self._error(f"takes {wanted}" + ("" if self.secret else f", not {describe(value)}"))
