"""What the two directions of `cp` have in common."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from consortium.cli.meter import Meter
from consortium.cli.watch import Watch
from consortium.client import AsyncClient, Task, TaskState
from consortium.errors import ConsortiumError, NotFoundError

_TIDY_SECONDS = 5.0


class Remote(NamedTuple):
    target: str
    path: str


@dataclass
class Copy:
    """One run of `cp`: what was asked, and what came of it."""

    client: AsyncClient
    watch: Watch
    meter: Meter | None
    recursive: bool
    parallel: int | None
    timeout: float | None
    queue_for: float
    ended: list[Task] = field(default_factory=list)
    failures: list[tuple[str, str]] = field(default_factory=list)
    """An agent's name and the reason."""
    warnings: list[str] = field(default_factory=list)

    async def delete(self, artifact_id: str) -> None:
        """Remove an artifact that only carried the copy. Failing that, the copy still stands."""
        try:
            async with asyncio.timeout(_TIDY_SECONDS):
                with suppress(NotFoundError):
                    await self.client.delete_artifact(artifact_id)
        except (ConsortiumError, TimeoutError) as error:
            reason = str(error) or "The server did not answer."
            self.warnings.append(f"Artifact {artifact_id} is still on the server. {reason}")


def failure_of(task: Task) -> str | None:
    if task.state is TaskState.SUCCEEDED:
        return None
    return task.message if task.state is TaskState.FAILED else f"{task.state}: {task.message}"
