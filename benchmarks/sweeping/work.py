"""What a row of the sweep is: a feature, its sizes, a way for each interface, and a check."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from benchmarks.errors import expect

FEATURES = []


@dataclass
class Work:
    """`check` gets what a way returned. `sdk` gets either client. `page` is the console's path."""

    check: Callable
    cli: Callable | None = None
    sdk: Callable | None = None
    rest: Callable | None = None
    page: str | None = None
    only_async: Callable | None = None
    prepare: Callable = lambda: None
    """Called before each run, outside its time."""


@dataclass(frozen=True)
class Feature:
    part: str
    title: str
    sizes: tuple[int, int, int]
    plan: Callable
    """Gets the rig and a size, makes the input, and returns the `Work`."""


def feature(title, small, large, **variant):
    def add(plan):
        part = plan.__module__.rpartition(".")[2]
        sizes = small, large, large * 10
        FEATURES.append(Feature(part, title, sizes, lambda rig, n: plan(rig, n, **variant)))
        return plan

    return add


def exactly(wanted):
    def check(found):
        found = found if isinstance(found, bytes) else b"".join(found)
        expect("The length", len(found), len(wanted))
        expect("Equal bytes", found == wanted, True)

    return check


def distinct(pattern, count):
    """Whatever form the answer has, `pattern` must find this many different texts in it."""

    def check(found):
        text = found if isinstance(found, bytes) else msgspec.json.encode(found)
        expect(f"Matches of {pattern}", len(set(re.findall(pattern.encode(), text))), count)

    return check
