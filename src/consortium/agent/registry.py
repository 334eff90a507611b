"""The handlers that this host has: the built-in ones, and those that its owner installed."""

import importlib
import inspect
import pkgutil
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from consortium.agent.context import TaskContext

ENTRY_POINT_GROUP = "consortium.handlers"

HandlerFunction = Callable[[TaskContext], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Handler:
    name: str
    function: HandlerFunction

    def __call__(self, task: TaskContext) -> Awaitable[None]:
        return self.function(task)


def handler(name: str) -> Callable[[HandlerFunction], Handler]:
    """Declare the handler that launch messages with this `command` start."""
    if not isinstance(name, str) or not name:
        raise TypeError('a handler needs a name: write @handler("NAME")')

    def declare(function: HandlerFunction) -> Handler:
        if not inspect.iscoroutinefunction(function):
            raise TypeError(f"handler {name!r} must be an `async def` that does not yield")
        return Handler(name, function)

    return declare


class HandlerRegistry:
    def __init__(self, handlers: Iterable[Handler] = (), problems: Sequence[str] = ()) -> None:
        self.problems = list(problems)
        self._handlers: dict[str, Handler] = {}
        for each in handlers:
            if self._handlers.setdefault(each.name, each) is not each:
                self.problems.append(f"two handlers are named {each.name!r}; the first is used")
        self.installed = list(self._handlers)
        """The names of all but the built-in ones."""
        package = importlib.import_module("consortium.handlers")
        self._built_in = {
            module.name: f"{package.__name__}.{module.name}"
            for module in pkgutil.iter_modules(package.__path__)
            if not module.ispkg
        }

    @classmethod
    def load(cls, folders: Sequence[Path], given: Iterable[Handler] = ()) -> Self:
        from consortium.support.plugins import load_plugins

        plugins, problems = load_plugins(folders, ENTRY_POINT_GROUP)
        loaded = _handlers_in(value for plugin in plugins for value in plugin.values)
        return cls([*given, *loaded], problems)

    def find(self, name: str) -> Handler | None:
        # A built-in is imported at first use, so that an idle agent pays for none.
        if name not in self._handlers and name in self._built_in:
            module = importlib.import_module(self._built_in[name])
            for found in _handlers_in(vars(module).values()):
                self._handlers.setdefault(found.name, found)
        return self._handlers.get(name)


def _handlers_in(values: Iterable[object]) -> list[Handler]:
    return [value for value in values if isinstance(value, Handler)]
