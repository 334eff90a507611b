"""Tokens: issuing, recognising and ending them. One is stored only as its hash."""

import asyncio
import hashlib
import secrets
import time
from collections.abc import Iterable, Mapping
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import Row

from consortium.errors import AuthenticationError, NotFoundError
from consortium.protocol.access import NewToken
from consortium.server.access import audit
from consortium.server.access.caller import Caller, Session
from consortium.server.access.throttle import Throttle
from consortium.server.quantities import DAY
from consortium.server.store import statements
from consortium.server.store.database import Database
from consortium.server.store.writer import Change

KEPT_SECONDS = 7 * DAY
"""How long a token is still refused as expired, and not as unknown."""

_PREFIX = "consortium_"
_EXPIRY_CHECK_SECONDS = 1.0
_REPLY_SECONDS = 0.25


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._sessions: dict[str, Session] = {}
        self._throttle = Throttle("sign-ins")

    def absorb(self, rows: Iterable[Row[Any]], users: Mapping[str, Caller]) -> None:
        before, self._sessions = self._sessions, {}
        # A sign-in can be stored as its user is removed, and be revoked only a commit later.
        for row in (row for row in rows if row.user in users):
            session = before.pop(row.secret_hash, None) or Session(
                row.id, users[row.user], row.created_at, row.expires_at, row.browser, row.parent
            )
            self._sessions[row.secret_hash] = session
        for session in before.values():
            session.ended = session.ended or "was revoked"
            _after_replies(session)

    def find(self, token: str) -> Session | None:
        session = self._sessions.get(hash_secret(token))
        return None if session is None or session.browser else session

    def find_browser(self, cookie: str) -> Session | None:
        session = self._sessions.get(hash_secret(cookie))
        return session if session and session.browser and not _expired(session) else None

    def forget_expired(self, now: float) -> None:
        for key, session in list(self._sessions.items()):
            kept_for = 0 if session.browser else KEPT_SECONDS
            if session.expires_at is not None and session.expires_at + kept_for <= now:
                session.end("has expired")
                del self._sessions[key]
                self._database.writer.write(statements.DELETE_TOKEN, {"where": session.id})

    def authenticate(self, authorization: str | None, address: str) -> Session:
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationError("A token is needed: send `Authorization: Bearer TOKEN`.")
        session = self.find(token := token.strip())
        if session and not _expired(session):
            return session
        if self._throttle.fail(address, hash_secret(token)):
            actor = session.caller.name if session else audit.SERVER
            self._database.writer.write(*audit.entry(actor, "sign_in.failed", address=address))
        if session:
            session.check()
        raise AuthenticationError("The token is not valid, or was revoked. Check the profile.")

    async def end_expired(self) -> None:
        """For as long as the server runs: by the wall clock, which a timer would not follow."""
        while True:
            await asyncio.sleep(_EXPIRY_CHECK_SECONDS)
            for session in [each for each in self._sessions.values() if each.streams]:
                _expired(session)

    def of(self, user: str | None) -> list[Session]:
        return [each for each in self._sessions.values() if user in (None, each.caller.name)]

    def get(self, token_id: str) -> Session:
        for session in self._sessions.values():
            if session.id == token_id:
                return session
        raise NotFoundError(f"No token has the id {token_id!r:.80}. See `consortium tokens list`.")

    async def issue(
        self,
        actor: str,
        user: Caller,
        ttl: float | None,
        *along: Change,
        browser: bool = False,
        parent: Session | None = None,
    ) -> NewToken:
        token, now = _PREFIX + secrets.token_urlsafe(32), time.time()
        expires_at, parent_id = None if ttl is None else now + ttl, parent.id if parent else None
        session = Session(secrets.token_hex(6), user, now, expires_at, browser, parent_id)
        record = session.record()
        row = {
            "id": session.id,
            "secret_hash": hash_secret(token),
            "user": user.name,
            "created_at": now,
            "expires_at": session.expires_at,
            "browser": browser,
            "parent": session.parent,
        }
        details = {"user": user.name, "token": session.id, "expires_at": record.expires_at}
        await self._database.writer.commit(
            *along, (statements.ADD_TOKEN, row), audit.entry(actor, "token.created", **details)
        )
        self._sessions[hash_secret(token)] = session
        return NewToken(**asdict(record), token=token)

    def revoke(self, actor: str, session: Session) -> None:
        """In force at once, and on disk after the writer's next commit."""
        if session not in self._sessions.values():
            return  # It went with its parent.
        for child in [each for each in self._sessions.values() if each.parent == session.id]:
            self.revoke(actor, child)
        writer = self._database.writer
        self._sessions = {key: each for key, each in self._sessions.items() if each is not session}
        writer.write(statements.DELETE_TOKEN, {"where": session.id})
        user = session.caller.name
        writer.write(*audit.entry(actor, "token.revoked", user=user, token=session.id))
        session.ended = "was revoked"
        # A little later, so that whoever revokes their own token hears that it worked.
        writer.after_commit(lambda: _after_replies(session))


def _after_replies(session: Session) -> None:
    asyncio.get_running_loop().call_later(_REPLY_SECONDS, session.end, "was revoked")


def _expired(session: Session) -> bool:
    if session.expires_at is not None and session.expires_at <= time.time():
        session.end("has expired")
    return session.ended is not None


def hash_secret(secret: str) -> str:
    """A plain hash is enough, since every secret is 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
