"""The capabilities that this server offers."""

import difflib
import importlib
import logging
import os
import pkgutil
from collections.abc import Iterable, Sequence
from pathlib import Path

import consortium.capabilities
from consortium.errors import NotFoundError
from consortium.framework.agents import BaseAgentCapability
from consortium.framework.agents.declaration import BUILTIN_PREFIX
from consortium.framework.options import options_schema
from consortium.protocol import records
from consortium.support.plugins import Plugin, load_plugins

ENTRY_POINT_GROUP = "consortium.capabilities"
BUILT_IN = "built-in"

log = logging.getLogger("consortium.capabilities")


class Offering:
    """A capability's class, and what the server has worked out about it."""

    def __init__(self, cls: type[BaseAgentCapability], origin: str) -> None:
        self.cls = cls
        self.origin = origin
        self.name = cls.name
        self.lookup = BUILTIN_PREFIX + cls.name if origin == BUILT_IN else cls.name
        """Finds this same class after a restart, whatever has taken its name by then."""
        self.secret_options = [name for name, option in cls.options.items() if option.secret]
        self.techniques = [technique.id for technique in cls.mitre_attack_techniques]
        base = BaseAgentCapability
        self.launches_as_submitted = cls.on_launch is base.on_launch and cls.execute is base.execute

    def record(self) -> records.Capability:
        cls = self.cls
        return records.Capability(
            name=self.name,
            description=cls.description,
            authors=sorted(cls.authors),
            requires_admin=cls.requires_admin,
            supported_oses=sorted(os.value for os in cls.supported_oses),
            resumable=cls.resumable,
            mitre_attack_techniques=[
                records.Technique(each.id, each.name, list(each.tactics), each.url)
                for each in cls.mitre_attack_techniques
            ],
            options=options_schema(cls.options),
            origin=self.origin,
        )


class Catalogue:
    def __init__(
        self, folders: Sequence[Path], given: Iterable[type[BaseAgentCapability]] = ()
    ) -> None:
        self._folders, self._given = folders, list(given)
        self._offerings: dict[str, Offering] = {}
        self.load()

    def load(self) -> None:
        """Read the folders anew. A task that was already accepted keeps the class that it has."""
        plugins, self.problems = load_plugins(self._folders, ENTRY_POINT_GROUP)
        earlier, self._offerings = self.all(), {}
        package = consortium.capabilities
        for module in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
            for cls in _capabilities_in(vars(importlib.import_module(module.name)).values()):
                offering = Offering(cls, BUILT_IN)
                self._offerings[offering.name] = self._offerings[offering.lookup] = offering
        seen = {offering.cls for offering in self._offerings.values()}
        for plugin in [*plugins, Plugin("the program that runs the server", list(self._given))]:
            for cls in _capabilities_in(plugin.values):
                if cls not in seen:
                    seen.add(cls)
                    self._add(Offering(cls, plugin.origin))
        loaded = {plugin.origin for plugin in plugins}
        for offering in earlier:
            origin, holder = offering.origin, self._offerings.get(offering.name)
            broke = origin not in loaded and Path(origin).is_absolute() and os.path.lexists(origin)
            if broke and (holder is None or holder.origin == BUILT_IN):
                self._add(offering)
                self.problems.append(f"{origin}: {offering.name!r} keeps its last good version")
        for problem in self.problems:
            log.error("A capability did not load: %s", problem)

    def get(self, name: str) -> Offering:
        if offering := self._offerings.get(name):
            return offering
        nearest = difflib.get_close_matches(name.lower(), [each.name for each in self.all()], n=1)
        look = "See `consortium capabilities list`; a new file needs `capabilities reload`."
        advice = f"Did you mean {nearest[0]!r}?" if nearest else look
        raise NotFoundError(f"No capability is named {name!r}. {advice}")

    def all(self) -> list[Offering]:
        return sorted(set(self._offerings.values()), key=lambda offering: offering.name)

    def _add(self, offering: Offering) -> None:
        name, holder = offering.name, self._offerings.get(offering.name)
        if holder and holder.origin != BUILT_IN:
            self.problems.append(
                f"{offering.origin}: {holder.origin} already has the name {name!r}"
            )
            return
        if holder:
            holder.name = holder.lookup
            log.warning("%s replaces the built-in %r, now %s.", offering.origin, name, holder.name)
        self._offerings[name] = offering


def _capabilities_in(values: Iterable[object]) -> list[type[BaseAgentCapability]]:
    return [
        value
        for value in values
        if isinstance(value, type) and issubclass(value, BaseAgentCapability) and not value.abstract
    ]
