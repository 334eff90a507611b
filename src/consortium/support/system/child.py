"""A command or a terminal that the agent started, as it looks on every system."""

import os
from abc import ABC, abstractmethod
from pathlib import Path

from consortium.errors import ConsortiumError

Output = list[tuple[str, bytes]]
"""Runs of output, each with its stream's name."""


class ProgramError(ConsortiumError):
    """The program cannot be run. `exit_code` is what a shell would give."""

    def __init__(self, program: str, error: OSError) -> None:
        super().__init__(f"Cannot run {program!r:.200}: {error.strerror}.")
        self.exit_code = 127 if isinstance(error, FileNotFoundError) else 126


class Child(ABC):
    exit_code: int | None = None
    """Of the main process, once a wait has seen it end. Death by signal N is 128 + N."""

    @property
    @abstractmethod
    def output_ended(self) -> bool:
        """Nothing holds the output open any more, and all of it was read."""

    @abstractmethod
    def read(self) -> Output:
        """The output that is waiting. Never blocks."""

    @abstractmethod
    async def wait_for_exit(self, timeout: float) -> None:
        """Return at the exit or the timeout, and leave output to gather meanwhile."""

    @abstractmethod
    async def wait_for_output(self, timeout: float | None = None) -> None:
        """Return once there may be output, or the exit happens, or the time is up."""

    @abstractmethod
    async def write(self, data: bytes) -> None:
        """Raises OSError once the input is no longer read."""

    @abstractmethod
    def close_input(self) -> None: ...

    @abstractmethod
    async def stop(self, grace: float) -> None:
        """Ask it and all that it started to end, and after `grace` seconds make them."""

    def hand_over(self, log: Path) -> str | None:
        """Close, and let it outlive this process, with its further output going to `log`.

        Returns a sentence for the user, or None if that cannot be done and nothing was closed.
        """
        return None

    @abstractmethod
    def close(self) -> None:
        """Free its descriptors. Processes that it left in the background go on."""


class Terminal(Child):
    """A shell in a pseudo-terminal. All its output is `stdout`."""

    @abstractmethod
    def resize(self, cols: int, rows: int) -> None: ...


def working_folder(home: str, cwd: str | None) -> str:
    """Where a child starts. A relative `cwd` is within `home`, which `~` names too."""
    if cwd and cwd.partition("/")[0] == "~":
        return home + cwd[1:]
    return home if cwd is None else os.path.join(home, cwd)  # noqa: PTH118 (runs for each command)
