"""What the writer asks of a database. All but `interrupt` and `close` run on its thread."""

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from sqlalchemy import Connection

from consortium.errors import UnreachableError

if TYPE_CHECKING:
    from consortium.server.store.writer import Statement, Values

T = TypeVar("T")
Commit = Sequence[tuple["Statement", list["Values"]]]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class Driver(Protocol):
    node: int | None
    """Whose row must exist for anything to be stored."""

    def commit(self, commit: Commit) -> None:
        """All or nothing. After a LostError that is in doubt, the next call brings the same."""

    def transact(self, work: Callable[[Connection], T]) -> T: ...

    def interrupt(self) -> None:
        """Make a call that waits for a silent server fail."""

    def close(self) -> None: ...


class RejectedRowError(Exception):
    """Trying again would not help: it breaks a constraint, or a value does not fit."""

    def __init__(self, cause: object, statement: "Statement", row: "Values") -> None:
        super().__init__(cause)
        self.statement = statement
        self.row = row


class LostError(UnreachableError):
    def __init__(self, cause: object, *, in_doubt: bool = False) -> None:
        super().__init__(f"The server cannot reach its database: {cause}.")
        self.in_doubt = in_doubt
        """The commit may have been applied."""


class FencedError(UnreachableError):
    def __init__(self, *, in_doubt: bool = False) -> None:
        super().__init__("This node is no longer part of its cluster. Try again, or try another.")
        self.in_doubt = in_doubt


def cannot_store(cause: object) -> str:
    return f"The server cannot store it: {cause}."


def first_line(error: BaseException | None) -> str:
    """The lines after it give advice, or quote the row."""
    return " ".join(str(error).partition("\n")[0].split()).rstrip(".")


def storable(text: str) -> str:
    """No database takes a lone surrogate, and PostgreSQL takes no NUL."""
    return _UNSTORABLE.sub("\ufffd", text)
