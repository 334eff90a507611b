"""`self.agent` and `self.task`."""

import uuid
from dataclasses import dataclass
from typing import Any

from consortium.framework.agents.platforms import SupportedOS


@dataclass(frozen=True, slots=True)
class Agent:
    """A copy of what the server knows. All but `id`, `name` and `labels` is the host's own word."""

    id: uuid.UUID
    name: str
    os: SupportedOS
    is_admin: bool
    labels: dict[str, str]
    facts: dict[str, Any]


@dataclass(slots=True)
class Task:
    id: uuid.UUID
    arguments: dict[str, Any]
    """As submitted, with defaults filled in, whatever `on_launch` did to its copy."""
    submitted_by: str
    state: dict[str, Any]
    """Private to this task. `checkpoint()` stores it."""

    def __repr__(self) -> str:
        # Arguments and state may hold secrets.
        return f"Task(id={self.id}, submitted_by={self.submitted_by!r})"
