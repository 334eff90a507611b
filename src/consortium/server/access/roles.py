"""What a role allows. Whatever no grant or right names is denied."""

import json
from collections.abc import Callable, Container, Mapping
from fnmatch import fnmatchcase
from typing import Any

from consortium.errors import InvalidRequestError
from consortium.protocol.access import Action, Grant, Right, Role, RoleDefinition
from consortium.server.access.patterns import admits
from consortium.server.fleet.targets import Labelled, Target

Arguments = Callable[[Container[str]], Mapping[str, Any]]
"""Gives a task's arguments of these names, and any other that differs from its default."""


class Powers:
    def __init__(self, name: str, definition: RoleDefinition) -> None:
        self.name = name
        self.definition = definition
        self.rights = frozenset(definition.rights)
        self._grants = [(grant, Target(grant.target)) for grant in definition.grants]
        self.unlimited = {
            action
            for grant in definition.grants
            if "*" in grant.capabilities and grant.target == "*" and grant.arguments is None
            for action in grant.actions
        }
        """The actions that need no look at the task."""

    def record(self) -> Role:
        definition = self.definition
        return Role(self.name, definition.grants, definition.rights, self.name in STOCK)

    def has_any(self, action: Action) -> bool:
        return any(action in grant.actions for grant in self.definition.grants)

    def objection(
        self, action: Action, capability: str, agent: Labelled | None, arguments: Arguments
    ) -> str | None:
        """None if a grant covers the task. An agent that is gone has no labels to match."""
        if action in self.unlimited:
            return None
        reason = "no grant covers that capability"
        for grant, target in self._grants:
            if action not in grant.actions or not _names(grant, capability):
                continue
            if not (target.matches(agent) if agent else grant.target == "*"):
                reason = "no grant for that capability covers that agent"
            elif (refused := _refused_argument(grant, arguments)) is not None:
                # Every user may read the roles, so this gives nothing away.
                admitted = json.dumps(grant.arguments, ensure_ascii=False, default=str)
                reason = (
                    f"the option {refused!r} is outside a grant that admits only {admitted:.500}"
                )
            else:
                return None
        return reason


def _names(grant: Grant, capability: str) -> bool:
    return any(fnmatchcase(capability, pattern) for pattern in grant.capabilities)


def _refused_argument(grant: Grant, arguments: Arguments) -> str | None:
    if grant.arguments is None:
        return None
    given = arguments(grant.arguments)
    # Leaving an option out is no way round its pattern: without `user`, exec runs as the agent.
    for name in [*given, *grant.arguments]:
        if name not in grant.arguments or not admits(grant.arguments[name], given.get(name)):
            return name
    return None


def check_not_stock(name: str) -> None:
    if name in STOCK:
        raise InvalidRequestError(f"{name} is a stock role, and stays as it is.")


def _stock(name: str, actions: list[Action], rights: list[Right]) -> Powers:
    return Powers(name, RoleDefinition([Grant(actions, ["*"])], rights))


STOCK = {
    role.name: role
    for role in (
        _stock("viewer", [Action.READ], []),
        _stock("operator", list(Action), []),
        _stock("admin", list(Action), list(Right)),
    )
}
POWERLESS = Powers("(none)", RoleDefinition())
