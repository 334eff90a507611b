"""`self.services`: what the server offers a capability, with the rights of the task's submitter."""

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from consortium.protocol import records
from consortium.protocol.payload import PayloadSource


class AgentsService(Protocol):
    async def get(self, name: str) -> records.Agent: ...
    async def list(self, target: str | None = None) -> list[records.Agent]: ...


class CapabilitiesService(Protocol):
    async def get(self, name: str) -> records.Capability: ...
    async def list(self) -> list[records.Capability]: ...


class TasksService(Protocol):
    async def submit(
        self,
        agent: str,
        capability: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> records.Task:
        """Start another task, and return once it is stored."""

    async def run(
        self,
        agent: str,
        capability: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> records.Task:
        """Start another task and wait for its end. Cancelling the wait cancels that task."""

    async def get(self, task_id: str) -> records.Task: ...
    async def wait(self, task_id: str) -> records.Task: ...
    async def cancel(self, task_id: str) -> records.Task: ...


class ArtifactWriter(Protocol):
    """An artifact that is being written. Readers can follow it as it grows."""

    @property
    def id(self) -> str: ...

    @property
    def size(self) -> int: ...

    @property
    def digest(self) -> str:
        """BLAKE3 of what has been written so far, in hex."""

    async def write(self, data: bytes) -> None: ...

    async def close(self) -> records.Artifact:
        """Mark it complete. Optional in a task that succeeds."""

    def discard(self) -> None:
        """Delete it when the task ends."""


class ArtifactsService(Protocol):
    def create(self, name: str) -> ArtifactWriter:
        """The task's artifact of this name: new, or as the last checkpoint left it.

        The name is only a label. It never picks a path.
        """

    async def store(self, name: str, content: PayloadSource) -> records.Artifact:
        """Create, write and close in one call."""

    async def get(self, artifact_id: str) -> records.Artifact: ...

    def read(self, artifact_id: str, offset: int = 0) -> AsyncIterator[bytes]:
        """Chunks of a fixed size, but for the last. Follows an artifact that still grows."""

    def check_export(self, folder: str) -> None:
        """Raise now if `export` would refuse `folder`."""

    async def export(self, artifact_id: str, folder: str) -> str:
        """Also keep a complete artifact in `folder` of the server's download area.

        Returns its path within that area.
        """


@dataclass(frozen=True, slots=True)
class Services:
    agents: AgentsService
    tasks: TasksService
    artifacts: ArtifactsService
    capabilities: CapabilitiesService
