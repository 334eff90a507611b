"""The calls about users, tokens, roles and rules that are more than a change to the directory."""

import glob

from consortium.protocol import access, calls
from consortium.protocol.access import Right
from consortium.server.access.caller import Caller
from consortium.server.paging import page
from consortium.server.tasks.permissions import require_right
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.service import Tasks


class UserOperations:
    def __init__(self, resources: Resources, tasks: Tasks) -> None:
        self._directory = resources.directory
        self._tokens = resources.directory.tokens
        self._writer = resources.database.writer
        self._catalogue = resources.catalogue
        self._tasks = tasks

    async def list_users(self, _: Caller, call: calls.ListUsers) -> list[access.User]:
        users = [u for u in self._directory.users.values() if call.role in (None, u.role.name)]
        return [user.record() for user in page(users, lambda u: u.name, call.after, call.limit)]

    async def remove_user(self, caller: Caller, call: calls.RemoveUser) -> None:
        await self._directory.remove_user(caller, call.name)
        self._tasks.withdraw_unstarted(call.name)

    async def list_roles(self, *_: object) -> list[access.Role]:
        return [role.record() for role in self._directory.roles.values()]

    async def list_rules(self, *_: object) -> list[access.ApprovalRule]:
        return [rule for rule, _ in self._directory.rules.values()]

    async def save_rule(self, caller: Caller, call: calls.SaveApprovalRule) -> access.ApprovalRule:
        for name in call.rule.capabilities:
            if not glob.has_magic(name):
                self._catalogue.get(name)  # A misspelt name would guard nothing, in silence.
        return await self._directory.save_rule(caller, call)

    async def list_tokens(self, caller: Caller, call: calls.ListTokens) -> list[access.Token]:
        """Everyone's to an admin; to anyone else, their own."""
        everyone = call.user is None and Right.ADMINISTER in caller.role.rights
        user = None if everyone else call.user or caller.name
        if user != caller.name:
            require_right(caller, Right.ADMINISTER)
        sessions = page(self._tokens.of(user), lambda each: each.id, call.after, call.limit)
        return [session.record() for session in sessions]

    async def revoke_token(self, caller: Caller, call: calls.RevokeToken) -> None:
        session = self._tokens.get(call.token_id)
        if session.caller is not caller:
            require_right(caller, Right.ADMINISTER)
        self._tokens.revoke(caller.name, session)
        await self._writer.synced()
