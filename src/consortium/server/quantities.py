"""The kinds of value in server.toml: how each may be written, and its bounds."""

from collections.abc import Callable
from dataclasses import dataclass

from consortium.errors import InvalidRequestError
from consortium.protocol.limits import GIB
from consortium.support.display import format_size
from consortium.support.durations import MAX_DURATION_DAYS, format_duration, parse_duration
from consortium.support.sizes import parse_size

DAY = 86_400


@dataclass(frozen=True)
class Quantity:
    least: float
    most: float
    show: Callable[[float], str]
    parse: Callable[[str], float] | None = None
    needs_unit: bool = False
    """Where 30, meant as days or gigabytes, would delete what its owner wanted to keep."""

    def read(self, value: object) -> object:
        """The number that `value` stands for. A value of a wrong type is left to the caller."""
        if self.needs_unit and str(value).strip()[-1:].isdigit():
            raise InvalidRequestError(f'{value!r:.40} needs a unit, as in "90d" or "10 GiB"')
        number = self.parse(value) if self.parse and isinstance(value, str) else value
        if isinstance(number, int | float) and not self.least <= number <= self.most:
            raise InvalidRequestError(
                f"{value!r:.40} is not between {self.show(self.least)} and {self.show(self.most)}"
            )
        return number


def count(most: int) -> Quantity:
    return Quantity(1, most, "{:,}".format)


def size(least: int = 0, most: int = 2**20 * GIB, *, needs_unit: bool = False) -> Quantity:
    return Quantity(least, most, format_size, parse_size, needs_unit)


def duration(
    least: float = 0, most: float = MAX_DURATION_DAYS * DAY, *, needs_unit: bool = False
) -> Quantity:
    return Quantity(least, most, format_duration, parse_duration, needs_unit)
