"""The REST routes for users, tokens, roles, approval rules and the audit log."""

import msgspec
from litestar import Response, delete, get, patch, post, put
from litestar.params import FromPath, FromQuery, JSONBody

from consortium.protocol import access, calls
from consortium.server.api.bridge import Http, perform


class NewUser(msgspec.Struct, forbid_unknown_fields=True):
    name: access.Name
    role: calls.Text
    ttl: calls.Seconds = calls.TOKEN_SECONDS


class UserChange(msgspec.Struct, forbid_unknown_fields=True):
    role: calls.Text


class PasswordChange(msgspec.Struct, forbid_unknown_fields=True):
    password: calls.Text | None
    current: calls.Text | None = None


class TokenRequest(msgspec.Struct, forbid_unknown_fields=True):
    user: calls.Text
    ttl: calls.Seconds = calls.TOKEN_SECONDS


@get("/users")
async def list_users(
    request: Http,
    role: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: FromQuery[int] = calls.DEFAULT_PAGE,
) -> list[access.User]:
    """By name. For the next page, pass the last name as `after`."""
    return await perform(request, calls.ListUsers, role=role, after=after, limit=limit)


@post("/users")
async def add_user(request: Http, data: JSONBody[NewUser]) -> access.NewToken:
    """Add a user, and return their first token."""
    return await perform(request, calls.AddUser, **msgspec.structs.asdict(data))


@patch("/users/{name:str}")
async def change_user(
    request: Http, name: FromPath[str], data: JSONBody[UserChange]
) -> access.User:
    """The new role applies from the user's next call."""
    return await perform(request, calls.SetUserRole, name=name, role=data.role)


@delete("/users/{name:str}")
async def remove_user(request: Http, name: FromPath[str]) -> None:
    """Also revokes their tokens, and cancels their tasks that have not started."""
    await perform(request, calls.RemoveUser, name=name)


@put("/users/{name:str}/password", status_code=204)
async def set_password(request: Http, name: FromPath[str], data: JSONBody[PasswordChange]) -> None:
    """Null removes it. Anyone but an admin can only change their own, and gives the `current`."""
    await perform(request, calls.SetPassword, name=name, **msgspec.structs.asdict(data))


@post("/sign-in-links")
async def create_sign_in_link(request: Http) -> access.SignInLink:
    """A link that signs one browser in to the console as the caller. Its `url` is relative."""
    return await perform(request, calls.CreateSignInLink)


@get("/tokens")
async def list_tokens(
    request: Http,
    user: FromQuery[str | None] = None,
    after: FromQuery[str | None] = None,
    limit: FromQuery[int] = calls.DEFAULT_PAGE,
) -> list[access.Token]:
    """By id. For the next page, pass the last id as `after`."""
    return await perform(request, calls.ListTokens, user=user, after=after, limit=limit)


@post("/tokens")
async def create_token(request: Http, data: JSONBody[TokenRequest]) -> access.NewToken:
    """A further token for a user. Its secret is shown only this once."""
    return await perform(request, calls.CreateToken, **msgspec.structs.asdict(data))


@delete("/tokens/{token_id:str}")
async def revoke_token(request: Http, token_id: FromPath[str]) -> None:
    """Also ends whatever is open under it."""
    await perform(request, calls.RevokeToken, token_id=token_id)


@get("/roles")
async def list_roles(request: Http) -> list[access.Role]:
    """The stock roles and those that were added, with their grants and rights."""
    return await perform(request, calls.ListRoles)


@put("/roles/{name:str}")
async def save_role(
    request: Http, name: FromPath[str], data: JSONBody[access.RoleDefinition]
) -> access.Role:
    """Add a role or replace it. Its holders have the new rights from their next call."""
    return await perform(request, calls.SaveRole, name=name, definition=data)


@delete("/roles/{name:str}")
async def remove_role(request: Http, name: FromPath[str]) -> None:
    """It is refused for a stock role, or one that a user holds."""
    await perform(request, calls.RemoveRole, name=name)


@get("/approval-rules")
async def list_rules(request: Http) -> list[access.ApprovalRule]:
    """The rules that make tasks wait for a second person."""
    return await perform(request, calls.ListApprovalRules)


@post("/approval-rules")
async def save_rule(request: Http, data: JSONBody[access.ApprovalRule]) -> access.ApprovalRule:
    """Add a rule, or replace the one of that name."""
    return await perform(request, calls.SaveApprovalRule, rule=data)


@delete("/approval-rules/{name:str}")
async def remove_rule(request: Http, name: FromPath[str]) -> None:
    """Tasks that already wait under it go on waiting."""
    await perform(request, calls.RemoveApprovalRule, name=name)


@get("/audit", media_type="application/x-ndjson")
async def read_audit(
    request: Http,
    after: FromQuery[int] = 0,
    limit: FromQuery[int] = 1000,
    actor: FromQuery[str | None] = None,
    action: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    task_id: FromQuery[str | None] = None,
) -> Response[str]:
    """Records as JSON lines, oldest first. For the next page, pass the last `seq` as `after`."""
    filters = {"actor": actor, "action": action, "agent": agent, "task_id": task_id}
    lines = await perform(request, calls.ReadAudit, after=after, limit=limit, **filters)
    return Response("".join(f"{line}\n" for line in lines), media_type="application/x-ndjson")
