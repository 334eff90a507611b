"""What the server asks of the place where artifacts' bytes live."""

from collections.abc import Container
from typing import Protocol


class ArtifactStore(Protocol):
    """Every name is an id that the server made. Plain methods touch a local disk at most."""

    appends_outlast_process: bool
    """Whether what is not yet synced is still there after the server, but not its host, dies."""
    appends_from_threads: bool
    """Whether `append` may be called from a thread, one call at a time for each artifact."""

    async def load(self) -> None:
        """Before any other call. Raises if the store cannot be used."""

    def create(self, artifact_id: str) -> None:
        """Start it empty, whatever the id held before."""

    async def reopen(self, artifact_id: str, size: int | None) -> int:
        """Go on with it here. Drops all past `size`, and returns its size."""

    def claim(self, size: int) -> None:
        """Raises LimitError if there is no room to append that much."""

    def append(self, artifact_id: str, offset: int, data: bytes) -> None:
        """Write at `offset`, which is the artifact's end: all of `data`, or none."""

    async def sync(self, artifact_id: str) -> None:
        """Make durable what was appended so far. One call at a time for each artifact."""

    def let_go(self, artifact_id: str) -> None:
        """Write no more of it here. What was synced stays."""

    async def read(self, artifact_id: str, offset: int, size: int) -> bytes:
        """Fewer than `size` bytes mean that the store has no more."""

    async def delete(self, artifact_id: str) -> None:
        """Free the bytes of an artifact whose row is gone."""

    async def sweep(self, before: float, growing: Container[str]) -> None:
        """Remove what a crash left with no row, if it was last written before that time."""
