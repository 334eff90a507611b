"""Making and revoking invites, and trading one for a place on the roster."""

import asyncio
import secrets
import time
import uuid
from collections.abc import Callable, Sequence

import msgspec
from sqlalchemy import func, select

from consortium.errors import (
    AuthenticationError,
    ConflictError,
    ConsortiumError,
    InvalidRequestError,
    NotFoundError,
)
from consortium.protocol import calls, records
from consortium.protocol.invites import Invite
from consortium.protocol.messages import Enrol, Enrolled
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.access.directory import Directory
from consortium.server.access.throttle import Throttle
from consortium.server.access.tokens import hash_secret
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.credential import Credential
from consortium.server.fleet.names import check_labels, check_name
from consortium.server.fleet.roster import Member, Roster
from consortium.server.store import schema, statements
from consortium.server.store.database import Database
from consortium.server.store.times import moment

_ASK_AGAIN = "Get a new one from `consortium invite`."
_ID_LENGTH = 12


class Invites:
    def __init__(
        self,
        database: Database,
        authority: Authority,
        roster: Roster,
        directory: Directory,
        addresses: Sequence[str],
        dismiss: Callable[[Member], None],
    ) -> None:
        """`dismiss` takes an agent that was replaced out of service."""
        self._database = database
        self._authority = authority
        self._roster = roster
        self._directory = directory
        self._addresses = tuple(addresses)
        self._dismiss = dismiss
        self._one_at_a_time = asyncio.Lock()
        self._throttle = Throttle("enrolments")

    async def create(self, caller: Caller, call: calls.CreateInvite) -> records.Invite:
        check_labels(call.labels)
        replaced = ""
        if call.replace is not None:
            replaced = self._roster.get(call.replace).id
            if call.uses != 1:
                raise InvalidRequestError("An invite that replaces an agent has one use.")
        secret, expires_at = secrets.token_urlsafe(32), time.time() + call.ttl
        row = {
            "secret_hash": hash_secret(secret),
            "labels": msgspec.msgpack.encode(call.labels),
            "uses_left": call.uses,
            "expires_at": expires_at,
            "replaces": call.replace,
            "created_by": caller.name,
        }
        await self._database.writer.commit(
            (statements.ADD_INVITE, row),
            audit.entry(
                caller.name, "invite.created", invite=_id_of(secret), **msgspec.structs.asdict(call)
            ),
        )
        token = Invite(self._addresses, self._authority.ca_fingerprint, secret, replaced).encode()
        return records.Invite(_id_of(secret), token, moment(expires_at), call.uses, call.labels)

    async def select(self, _: Caller, call: calls.ListInvites) -> list[records.OpenInvite]:
        invites, users = schema.invites.c, schema.users.c
        key = func.substr(invites.secret_hash, 1, _ID_LENGTH).label("id")
        query = select(key, schema.invites).where(
            invites.uses_left > 0,
            invites.expires_at >= time.time(),
            invites.created_by.in_(select(users.name).where(users.removed_at.is_(None))),
            key > (call.after or ""),
        )
        return [
            records.OpenInvite(
                row.id,
                row.created_by,
                moment(row.expires_at),
                row.uses_left,
                msgspec.msgpack.decode(row.labels),
                row.replaces,
            )
            for row in await self._database.rows(query.order_by(key).limit(call.limit))
        ]

    async def revoke(self, caller: Caller, call: calls.RevokeInvite) -> None:
        invite_id, writer = call.invite_id.strip().lower(), self._database.writer
        hashes = schema.invites.c.secret_hash
        query = select(hashes).where(func.substr(hashes, 1, _ID_LENGTH) == invite_id)
        async with self._one_at_a_time:
            if not (rows := await self._database.rows(query)):
                # It is not quoted: what was given may be the invite itself.
                raise NotFoundError("No invite has that id. See `consortium invites list`.")
            writer.write(statements.DELETE_INVITE, {"where": rows[0].secret_hash})
            writer.write(*audit.entry(caller.name, "invite.revoked", invite=invite_id))
            await writer.synced()

    async def redeem(self, request: Enrol, address: str) -> Enrolled:
        try:
            async with self._one_at_a_time:
                return await self._redeem(request, address)
        except ConsortiumError as error:
            if self._throttle.fail(address, hash_secret(request.secret)):
                details = {"agent": request.name, "address": address, "reason": str(error)}
                self._database.writer.write(
                    *audit.entry(audit.SERVER, "enrolment.failed", **details)
                )
            raise

    async def _redeem(self, request: Enrol, address: str) -> Enrolled:
        table, secret_hash = schema.invites, hash_secret(request.secret)
        rows = await self._database.rows(select(table).where(table.c.secret_hash == secret_hash))
        if not rows:
            raise AuthenticationError(
                f"This server does not know the invite, or it was revoked. {_ASK_AGAIN}"
            )
        invite = rows[0]
        if invite.created_by not in self._directory.users:
            raise AuthenticationError(f"The user who made the invite was removed. {_ASK_AGAIN}")
        if invite.expires_at < time.time():
            when = f"{moment(invite.expires_at):%Y-%m-%d %H:%M:%S} UTC"
            raise AuthenticationError(f"The invite expired at {when}. {_ASK_AGAIN}")
        name = invite.replaces or request.name
        check_name(name)
        agent_id = str(uuid.uuid4())
        certificate = self._authority.issue_agent(agent_id, request.signing_request)
        issued, ca_pem = Credential.from_pem(certificate), self._authority.ca_pem
        key_id = issued.key_id
        holder = self._roster.by_name.get(name)
        if holder and holder.key_id == key_id and holder.last_seen is None:
            # The same host again: its first enrolment was stored, but the reply was lost.
            certificate = self._authority.issue_agent(holder.id, request.signing_request)
            return Enrolled(holder.id, name, certificate, ca_pem)
        if not invite.uses_left:
            raise AuthenticationError(f"The invite has already been used. {_ASK_AGAIN}")
        if holder and not invite.replaces:
            raise ConflictError(
                f"An agent named {name!r} is already enrolled. Choose another --name, or use an "
                f"invite from `consortium invite --replace {name}`."
            )
        labels = (holder.labels if holder else {}) | msgspec.msgpack.decode(invite.labels)
        member = Member(
            agent_id,
            name,
            key_id,
            labels,
            time.time(),
            issuer=issued.issuer,
            certified_until=issued.expires_at,
        )
        await self._database.writer.commit(
            (statements.USE_INVITE, {"where": secret_hash, "uses_left": invite.uses_left - 1}),
            *([holder.revocation()] if holder else []),
            member.insertion(),
            audit.entry(
                invite.created_by,
                "agent.enrolled",
                agent=name,
                address=address,
                labels=labels,
                invite=_id_of(request.secret),
                replaced=holder is not None,
            ),
        )
        if holder:
            self._dismiss(holder)
        self._roster.add(member)
        return Enrolled(agent_id, name, certificate, ca_pem)


def _id_of(secret: str) -> str:
    """An invite's id, which gives nothing away."""
    return hash_secret(secret)[:_ID_LENGTH]
