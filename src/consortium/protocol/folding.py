"""Which of a job's results are the same, so that the odd hosts stand out."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import msgspec

from consortium.protocol.records import Task
from consortium.protocol.states import TaskState

Sample = TypeVar("Sample")


@dataclass
class Group(Generic[Sample]):
    state: TaskState
    sample: Sample
    agents: list[str] = field(default_factory=list)


class Folding(Generic[Sample]):
    """Keeps no task: only a digest of each different result, and what `sample` takes from it."""

    def __init__(self, sample: Callable[[Task], Sample]) -> None:
        self._sample = sample
        self._groups: dict[bytes, Group[Sample]] = {}

    def add(self, task: Task) -> None:
        digests = [each.digest for each in task.artifacts]
        result = task.state, common_message(task), task.data, digests
        key = hashlib.sha256(msgspec.msgpack.encode(result)).digest()
        if key not in self._groups:
            self._groups[key] = Group(task.state, self._sample(task))
        self._groups[key].agents.append(task.agent)

    def groups(self, *, succeeded: bool) -> list[Group[Sample]]:
        """The commonest first."""
        found = (g for g in self._groups.values() if (g.state is TaskState.SUCCEEDED) == succeeded)
        return sorted(found, key=lambda group: (-len(group.agents), min(group.agents)))


def common_message(task: Task) -> str:
    """Without the host's name, so that "web1 is offline" and "web2 is offline" are one result."""
    if task.agent not in task.message:
        return task.message
    pieces = re.split(r"([\w.-]*[\w-])", task.message)
    return "".join("HOST" if piece == task.agent else piece for piece in pieces)
