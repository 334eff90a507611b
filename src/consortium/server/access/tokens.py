"""Who is calling. A token is stored only as its hash."""

import hashlib
import secrets
import time
from dataclasses import dataclass

from sqlalchemy import select

from consortium.errors import AuthenticationError
from consortium.server.store import schema, statements
from consortium.server.store.database import Database

ADMIN = "admin"
_PREFIX = "consortium_"


@dataclass(frozen=True, slots=True)
class Caller:
    name: str


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._callers: dict[str, Caller] = {}

    async def load(self) -> None:
        rows = await self._database.rows(select(schema.tokens))
        self._callers = {row.secret_hash: Caller(row.user) for row in rows}

    def authenticate(self, authorization: str | None) -> Caller:
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer":
            raise AuthenticationError("A token is needed: send `Authorization: Bearer TOKEN`.")
        if caller := self._callers.get(hash_secret(token.strip())):
            return caller
        raise AuthenticationError("The token is not valid. Check the profile.")

    async def admin_token(self, kept: str | None) -> str:
        """`kept` if it still is the admin's token; otherwise a new one, which ends the old."""
        if kept and self._callers.get(hash_secret(kept)) == Caller(ADMIN):
            return kept
        token = _PREFIX + secrets.token_urlsafe(32)
        row = {"secret_hash": hash_secret(token), "user": ADMIN, "created_at": time.time()}
        await self._database.writer.commit(
            (statements.DELETE_TOKENS, {"where": ADMIN}), (statements.ADD_TOKEN, row)
        )
        await self.load()
        return token


def hash_secret(secret: str) -> str:
    """A plain hash is enough, since every secret is 256 random bits."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
