"""Who is asked before a file is read or an entry is made."""

from typing import Protocol


class Guard(Protocol):
    """A host's policy, as `task.policy` has it."""

    def check_path(self, path: str) -> None: ...
    def check_open(self, fd: int) -> None: ...
    def check_entry(self, dir_fd: int, name: str) -> None: ...


class Unguarded:
    """The operator's own machine has no policy."""

    def check_path(self, path: str) -> None:
        pass

    def check_open(self, fd: int) -> None:
        pass

    def check_entry(self, dir_fd: int, name: str) -> None:
        pass
