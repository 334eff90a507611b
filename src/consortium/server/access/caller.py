"""Who is calling, and by which token."""

from collections.abc import Callable
from dataclasses import dataclass, field

from consortium.errors import AuthenticationError
from consortium.protocol.access import Token, User
from consortium.server.access.roles import Powers
from consortium.server.store.times import moment, moment_or_none


@dataclass(eq=False, slots=True)
class Caller:
    """One object for each user, so that a change of role reaches every open connection."""

    name: str
    role: Powers
    created_at: float = 0
    password_hash: str | None = field(default=None, repr=False)

    def __str__(self) -> str:
        return f"{self.name} ({self.role.name})"

    def record(self) -> User:
        return User(self.name, self.role.name, moment(self.created_at), bool(self.password_hash))


@dataclass(eq=False, slots=True)
class Session:
    """A token. Whatever stays open under it leaves a way to be ended in `streams`."""

    id: str
    caller: Caller
    created_at: float
    expires_at: float | None
    browser: bool = False
    parent: str | None = None
    """The id of the token whose link signed this browser in, and with which it ends."""
    ended: str | None = None
    streams: set[Callable[[], object]] = field(default_factory=set)

    def record(self) -> Token:
        expires_at = moment_or_none(self.expires_at)
        return Token(self.id, self.caller.name, moment(self.created_at), expires_at, self.browser)

    def check(self) -> None:
        if self.ended:
            raise AuthenticationError(f"The token {self.ended}. Ask an admin for a new one.")

    def end(self, how: str) -> None:
        self.ended = self.ended or how
        for end_stream in list(self.streams):
            end_stream()
