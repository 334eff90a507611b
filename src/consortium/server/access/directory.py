"""The users, their roles and the approval rules: held in memory, and written through."""

import asyncio
import time
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, Row, select

from consortium.errors import ConflictError, InvalidRequestError, NotFoundError
from consortium.protocol import calls
from consortium.protocol.access import ApprovalRule, NewToken, Role, RoleDefinition, User
from consortium.protocol.data import encode_data
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.access.denials import Denials
from consortium.server.access.roles import POWERLESS, STOCK, Powers, check_not_stock
from consortium.server.access.tokens import Tokens
from consortium.server.fleet.targets import Labelled, Target
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.writer import Change

ADMIN = "admin"
"""Whoever can read the data folder. Its token is in admin.toml."""

_pack, _unpack = msgspec.msgpack.encode, msgspec.msgpack.decode


class DirectoryRows(NamedTuple):
    roles: Sequence[Row[Any]]
    rules: Sequence[Row[Any]]
    users: Sequence[Row[Any]]
    tokens: Sequence[Row[Any]]


def read_directory(connection: Connection) -> DirectoryRows:
    tables = schema.roles, schema.approval_rules, schema.users, schema.tokens
    return DirectoryRows(
        *(connection.execute(select(each).order_by(*each.primary_key)).all() for each in tables)
    )


class Directory:
    def __init__(self, database: Database) -> None:
        self.tokens = Tokens(database)
        self.denials = Denials(database.writer)
        self.users: dict[str, Caller] = {}
        self.roles: dict[str, Powers] = dict(STOCK)
        self.rules: dict[str, tuple[ApprovalRule, Target]] = {}
        self._removed_names: set[str] = set()
        self._database = database
        self._commit = database.writer.commit
        self._one_at_a_time = asyncio.Lock()

    async def load(self) -> None:
        self.absorb(await self._database.read(read_directory))

    def absorb(self, rows: DirectoryRows) -> list[str]:
        """Put what is stored in force, for open connections too. Returns who was removed."""
        self.roles = dict(STOCK)
        for row in rows.roles:
            self.roles[row.name] = Powers(row.name, _unpack(row.definition, type=RoleDefinition))
        rules = (_unpack(row.definition, type=ApprovalRule) for row in rows.rules)
        self.rules = {rule.name: (rule, Target(rule.target)) for rule in rules}
        removed = []
        for row in rows.users:
            if row.removed_at is None:
                user = self.users.setdefault(row.name, Caller(row.name, POWERLESS, row.created_at))
                user.role, user.password_hash = self.roles[row.role], row.password_hash
                continue
            self._removed_names.add(row.name.lower())
            if gone := self.users.pop(row.name, None):
                gone.role = POWERLESS
                removed.append(row.name)
        self.tokens.absorb(rows.tokens, self.users)
        return removed

    def caller(self, name: str) -> Caller:
        """A user with their present rights, which for one who was removed are none."""
        return self.users.get(name) or Caller(name, POWERLESS)

    async def admin_token(self, kept: str | None) -> str:
        """`kept` if it still is the folder's token; otherwise a new one, which ends the old."""
        if ADMIN not in self.users:
            return (await self._add_user(audit.SERVER, ADMIN, ADMIN, None)).token
        lasting = [session for session in self.tokens.of(ADMIN) if session.expires_at is None]
        if kept and self.tokens.find(kept) in lasting:
            return kept
        for session in lasting:
            self.tokens.revoke(audit.SERVER, session)
        return (await self.tokens.issue(audit.SERVER, self.users[ADMIN], None)).token

    # Users.

    def user(self, name: str) -> Caller:
        if user := self.users.get(name):
            return user
        raise NotFoundError(f"No user is named {name!r}. See `consortium users list`.")

    async def add_user(self, caller: Caller, call: calls.AddUser) -> NewToken:
        async with self._one_at_a_time:
            if call.name.lower() in {name.lower() for name in self.users}:
                raise ConflictError(f"There already is a user named {call.name!r}.")
            if call.name.lower() in self._removed_names:
                raise ConflictError(
                    f"The name {call.name!r} was a removed user's, and still stands for them in "
                    "tasks and in the audit log. Choose another."
                )
            return await self._add_user(caller.name, call.name, call.role, call.ttl)

    async def set_user_role(self, caller: Caller, call: calls.SetUserRole) -> User:
        async with self._one_at_a_time:
            user, role = self._not_the_admin(call.name), self.role(call.role)
            await self._commit(
                _saved(Caller(user.name, role, user.created_at)),
                audit.entry(caller.name, "user.changed", user=user.name, role=role.name),
            )
            user.role = role
            return user.record()

    async def remove_user(self, caller: Caller, name: str) -> None:
        async with self._one_at_a_time:
            user, writer = self._not_the_admin(name), self._database.writer
            del self.users[name]
            self._removed_names.add(name.lower())
            user.role = POWERLESS
            for session in self.tokens.of(name):
                self.tokens.revoke(caller.name, session)
            writer.write(statements.REMOVE_USER, {"where": name, "removed_at": time.time()})
            writer.write(*audit.entry(caller.name, "user.removed", user=name))
            await writer.synced()

    async def create_token(self, caller: Caller, call: calls.CreateToken) -> NewToken:
        async with self._one_at_a_time:
            return await self.tokens.issue(caller.name, self.user(call.user), call.ttl)

    async def _add_user(self, actor: str, name: str, role: str, ttl: float | None) -> NewToken:
        user = Caller(name, self.role(role), time.time())
        added = audit.entry(actor, "user.added", user=name, role=role)
        token = await self.tokens.issue(actor, user, ttl, _saved(user), added)
        self.users[name] = user
        return token

    def _not_the_admin(self, name: str) -> Caller:
        if name == ADMIN:
            raise InvalidRequestError("The user admin belongs to the data folder, and stays.")
        return self.user(name)

    # Roles.

    def role(self, name: str) -> Powers:
        if role := self.roles.get(name):
            return role
        raise NotFoundError(f"No role is named {name!r}. The roles are {', '.join(self.roles)}.")

    async def save_role(self, caller: Caller, call: calls.SaveRole) -> Role:
        check_not_stock(call.name)
        for grant in call.definition.grants:
            encode_data(grant.arguments)
        role = Powers(call.name, call.definition)
        async with self._one_at_a_time:
            await self._commit(
                (statements.SAVE_ROLE, {"name": role.name, "definition": _pack(call.definition)}),
                audit.entry(caller.name, "role.saved", role=role.name, definition=call.definition),
            )
            self.roles[role.name] = role
            for user in self.users.values():
                user.role = self.roles[user.role.name]
        return role.record()

    async def remove_role(self, caller: Caller, call: calls.RemoveRole) -> None:
        check_not_stock(call.name)
        async with self._one_at_a_time:
            role = self.role(call.name)
            if holders := sorted(name for name, user in self.users.items() if user.role is role):
                raise ConflictError(f"The role {role.name} is held by {', '.join(holders[:10])}.")
            await self._commit(
                (statements.DELETE_ROLE, {"where": role.name}),
                audit.entry(caller.name, "role.removed", role=role.name),
            )
            del self.roles[role.name]

    # Approval rules.

    def rule_for(self, caller: Caller, names: tuple[str, ...], agent: Labelled) -> str | None:
        """The first rule that makes such a task wait. `names` are all that its capability has."""
        for rule, target in self.rules.values():
            if (
                (not rule.roles or caller.role.name in rule.roles)
                and any(fnmatchcase(name, each) for name in names for each in rule.capabilities)
                and target.matches(agent)
            ):
                return rule.name
        return None

    async def save_rule(self, caller: Caller, call: calls.SaveApprovalRule) -> ApprovalRule:
        rule, target = call.rule, Target(call.rule.target)
        async with self._one_at_a_time:
            for name in rule.roles:
                self.role(name)
            await self._commit(
                (statements.SAVE_RULE, {"name": rule.name, "definition": _pack(rule)}),
                audit.entry(caller.name, "approval_rule.saved", rule=rule),
            )
            self.rules[rule.name] = rule, target
        return rule

    async def remove_rule(self, caller: Caller, call: calls.RemoveApprovalRule) -> None:
        async with self._one_at_a_time:
            if call.name not in self.rules:
                raise NotFoundError(f"No approval rule is named {call.name!r}.")
            await self._commit(
                (statements.DELETE_RULE, {"where": call.name}),
                audit.entry(caller.name, "approval_rule.removed", rule=call.name),
            )
            del self.rules[call.name]


def _saved(user: Caller) -> Change:
    row = {"name": user.name, "role": user.role.name, "created_at": user.created_at}
    return statements.SAVE_USER, row | {"password_hash": user.password_hash, "removed_at": None}
