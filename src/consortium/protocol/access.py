"""Users, tokens, roles and approval rules, as the API takes and returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

# Python's `$` admits a last newline, and the `\Z` that does not is unknown to JSON Schema.
NAME_PATTERN = r"^[A-Za-z0-9_][A-Za-z0-9_.@-]*$(?!\n)"

Name = Annotated[str, Meta(pattern=NAME_PATTERN, max_length=128)]
Pattern = Annotated[str, Meta(min_length=1, max_length=4096)]
Patterns = Annotated[list[Pattern], Meta(min_length=1, max_length=256)]


class Action(StrEnum):
    """What a grant allows with the tasks that it covers."""

    RUN = "run"
    """Start them; and cancel those that it may read, whoever started them."""
    READ = "read"
    """See them, with their output and artifacts. Everyone can see their own."""
    APPROVE = "approve"


class Right(StrEnum):
    """What a role allows apart from tasks."""

    LABEL = "label"
    ENROL = "enrol"
    """Make invites, and revoke agents."""
    AUDIT = "audit"
    ADMINISTER = "administer"
    """Manage users, tokens, roles, approval rules and the CA, and others' uploads."""


class Grant(Struct, forbid_unknown_fields=True):
    actions: Annotated[list[Action], Meta(min_length=1)]
    capabilities: Patterns
    target: Pattern = "*"
    arguments: dict[str, Any] | None = None
    """Patterns by option. If given, each must match, and any other option keep its default."""


class RoleDefinition(Struct, forbid_unknown_fields=True):
    grants: Annotated[list[Grant], Meta(max_length=256)] = []
    rights: list[Right] = []


class Role(Struct):
    name: str
    grants: list[Grant]
    rights: list[Right]
    stock: bool


class ApprovalRule(Struct, forbid_unknown_fields=True):
    name: Name
    capabilities: Patterns
    target: Pattern = "*"
    roles: Annotated[list[Name], Meta(max_length=256)] = []
    """Whose tasks wait. If empty, everyone's."""


class User(Struct):
    name: str
    role: str
    created_at: datetime
    has_password: bool = False


class Token(Struct):
    id: str
    user: str
    created_at: datetime
    expires_at: datetime | None
    browser: bool
    """A session of the web console. Its secret is a cookie, which the API does not take."""


class NewToken(Token):
    token: str
    """Shown this once."""


class SignInLink(Struct):
    url: str
    """Relative to the server's address, until the SDK joins the two."""
    expires_at: datetime
