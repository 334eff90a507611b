"""The SDK's methods for users, tokens, roles, approval rules and the audit log."""

from collections.abc import Sequence
from functools import partial

from consortium.client.connection import Connection
from consortium.client.paging import collect
from consortium.protocol import access, calls
from consortium.support.profile import Profile


class Administration:
    """Part of `AsyncClient`."""

    _connection: Connection
    profile: Profile

    async def list_users(
        self, role: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[access.User]:
        """By name, from the one that follows `after`."""
        return await collect(self._connection, partial(calls.ListUsers, role), "name", after, limit)

    async def add_user(
        self, name: str, role: str, *, ttl: float = calls.TOKEN_SECONDS
    ) -> access.NewToken:
        """Add a user, and return their first token."""
        return await self._connection.call(calls.AddUser(name, role, ttl))

    async def set_user_role(self, name: str, role: str) -> access.User:
        """The new role applies from the user's next call."""
        return await self._connection.call(calls.SetUserRole(name, role))

    async def remove_user(self, name: str) -> None:
        """Also revokes their tokens, and cancels their tasks that have not started."""
        await self._connection.call(calls.RemoveUser(name))

    async def set_password(
        self, name: str, password: str | None, *, current: str | None = None
    ) -> None:
        """For the web console; None removes it. Anyone but an admin gives their `current` one."""
        await self._connection.call(calls.SetPassword(name, password, current))

    async def create_sign_in_link(self) -> access.SignInLink:
        """A link that signs one browser in to the web console as this user."""
        link = await self._connection.call(calls.CreateSignInLink())
        return access.SignInLink(self._connection.url + link.url, link.expires_at)

    async def list_tokens(
        self, user: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[access.Token]:
        """By id, without their secrets."""
        return await collect(self._connection, partial(calls.ListTokens, user), "id", after, limit)

    async def create_token(self, user: str, *, ttl: float = calls.TOKEN_SECONDS) -> access.NewToken:
        """A further token for a user. Its secret is shown only this once."""
        return await self._connection.call(calls.CreateToken(user, ttl))

    async def revoke_token(self, token_id: str) -> None:
        """Also ends whatever is open under it. Its tasks go on."""
        await self._connection.call(calls.RevokeToken(token_id))

    async def list_roles(self) -> list[access.Role]:
        """The stock roles and those that were added, with their grants and rights."""
        return await self._connection.call(calls.ListRoles())

    async def save_role(
        self, name: str, grants: Sequence[access.Grant], rights: Sequence[access.Right] = ()
    ) -> access.Role:
        """Add a role or replace it. Its holders have the new rights from their next call."""
        definition = access.RoleDefinition(list(grants), list(rights))
        return await self._connection.call(calls.SaveRole(name, definition))

    async def remove_role(self, name: str) -> None:
        """It is refused for a stock role, or one that a user holds."""
        await self._connection.call(calls.RemoveRole(name))

    async def list_approval_rules(self) -> list[access.ApprovalRule]:
        """The rules that make tasks wait for a second person."""
        return await self._connection.call(calls.ListApprovalRules())

    async def save_approval_rule(self, rule: access.ApprovalRule) -> access.ApprovalRule:
        """Add a rule, or replace the one of that name."""
        return await self._connection.call(calls.SaveApprovalRule(rule))

    async def remove_approval_rule(self, name: str) -> None:
        """Tasks that already wait under it go on waiting."""
        await self._connection.call(calls.RemoveApprovalRule(name))

    async def read_audit(
        self,
        *,
        after: int = 0,
        before: int | None = None,
        limit: int = 1000,
        newest_first: bool = False,
        actor: str | None = None,
        action: str | None = None,
        agent: str | None = None,
        task_id: str | None = None,
    ) -> list[str]:
        """One page of JSON lines, exactly as they were hashed."""
        call = calls.ReadAudit(after, before, limit, newest_first, actor, action, agent, task_id)
        return await self._connection.call(call)
