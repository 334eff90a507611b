"""How a browser gets a session: by a password, or by a one-time link that a token asked for."""

import asyncio
import secrets
import time
import unicodedata
from collections import Counter
from contextlib import suppress

from consortium.errors import (
    AuthenticationError,
    InvalidRequestError,
    LimitError,
    PermissionDeniedError,
)
from consortium.protocol import calls
from consortium.protocol.access import NewToken, Right, SignInLink
from consortium.server.access import audit
from consortium.server.access.caller import Caller, Session
from consortium.server.access.directory import Directory
from consortium.server.access.throttle import Throttle
from consortium.server.access.tokens import hash_secret
from consortium.server.store import statements
from consortium.server.store.times import moment
from consortium.server.store.writer import Writer
from consortium.support.bounded import drop_oldest

SESSION_SECONDS = 12 * 3600
LINK_SECONDS = 600
MAX_LINKS = 1000
LINKS_PER_USER = 100
"""In the life of a link. Each is an audit record, which any token can ask for."""
MIN_PASSWORD = 12
MAX_WAITING = 20
"""Passwords that wait to be hashed. One hash takes 64 MiB, so they go one at a time."""


class SignIns:
    def __init__(self, directory: Directory, writer: Writer) -> None:
        self._directory = directory
        self._tokens = directory.tokens
        self._writer = writer
        self._links: dict[str, tuple[Session, float]] = {}
        self._links_made: Counter[str] = Counter()
        self._bad_links = Throttle("sign-ins")
        self._guesses = Throttle("sign-ins")
        self._hashing = asyncio.Lock()
        self._waiting = 0

    async def create_link(self, session: Session, _: calls.CreateSignInLink) -> SignInLink:
        self._count_link(session.caller.name)
        code, expires_at = secrets.token_urlsafe(32), time.time() + LINK_SECONDS
        await self._writer.commit(
            audit.entry(session.caller.name, "sign_in.link_created", token=session.id)
        )
        self._links[hash_secret(code)] = session, expires_at
        drop_oldest(self._links, MAX_LINKS)
        return SignInLink(f"/sign-in/{code}", moment(expires_at))

    async def sign_in(self, proof: str, address: str, name: str | None) -> NewToken:
        if name is None:
            return await self._by_link(proof, address)
        return await self._by_password(name, proof, address)

    async def _by_link(self, code: str, address: str) -> NewToken:
        parent, expires_at = self._links.pop(hash_secret(code), (None, 0))
        now = time.time()
        if parent and not parent.ended and min(expires_at, parent.expires_at or expires_at) > now:
            ttl = min(SESSION_SECONDS, (parent.expires_at or float("inf")) - now)
            return await self._open(parent.caller, ttl, address, parent)
        if self._bad_links.fail(address, hash_secret(code)):
            self._writer.write(*audit.entry(audit.SERVER, "sign_in.failed", address=address))
        raise AuthenticationError(
            "That link has been used, or has expired. `consortium console` prints a new one."
        )

    async def _by_password(self, name: str, password: str, address: str) -> NewToken:
        user = self._directory.users.get(name)
        self._count_guess(address)
        if await self._is_password_of(name, password) and user:
            return await self._open(user, SESSION_SECONDS, address, None)
        # Only a real user is named: what was typed as a name may be a password.
        actor = user.name if user else audit.SERVER
        self._writer.write(*audit.entry(actor, "sign_in.failed", address=address))
        raise AuthenticationError("The name or the password is wrong.")

    async def set_password(self, caller: Caller, call: calls.SetPassword) -> None:
        if call.password is not None and len(call.password) < MIN_PASSWORD:
            raise InvalidRequestError(f"A password has at least {MIN_PASSWORD} characters.")
        # A token alone must not buy a way in that outlasts it.
        if Right.ADMINISTER not in caller.role.rights:
            if call.name != caller.name or caller.password_hash is None:
                raise PermissionDeniedError("Only an admin sets a first password, or another's.")
            if not await self._is_password_of(call.name, call.current or ""):
                raise PermissionDeniedError("The current password is wrong.")
        hashed = None if call.password is None else await self._hash(call.password, None)
        user = self._directory.user(call.name)
        action = "password.removed" if hashed is None else "password.set"
        await self._writer.commit(
            (statements.SET_PASSWORD, {"where": user.name, "password_hash": hashed}),
            audit.entry(caller.name, action, user=user.name),
        )
        user.password_hash = hashed
        for session in self._tokens.of(user.name):
            if session.browser and session.parent is None and not session.ended:
                self._tokens.revoke(caller.name, session)
        await self._writer.synced()

    async def _open(
        self, user: Caller, ttl: float, address: str, parent: Session | None
    ) -> NewToken:
        way, password = "link" if parent else "password", user.password_hash
        entry = audit.entry(user.name, "sign_in.succeeded", by=way, address=address)
        self._tokens.forget_expired(time.time())
        issued = await self._tokens.issue(user.name, user, ttl, entry, browser=True, parent=parent)
        # What it rests on may have gone during the commit.
        removed = self._directory.users.get(user.name) is not user
        if removed or (parent.ended if parent else user.password_hash != password):
            self._tokens.revoke(audit.SERVER, self._tokens.get(issued.id))
        return issued

    async def _is_password_of(self, name: str, password: str) -> bool:
        """As slow for a user who does not exist, or has no password, as for any other."""
        self._count_guess(f"user {hash_secret(name)}")
        stored = self._directory.caller(name).password_hash
        return (
            await self._hash(password, stored)
            == stored
            == self._directory.caller(name).password_hash
        )

    def _count_link(self, user: str) -> None:
        if user not in self._links_made:
            asyncio.get_running_loop().call_later(LINK_SECONDS, self._links_made.pop, user)
        if self._links_made[user] >= LINKS_PER_USER:
            minutes = LINK_SECONDS // 60
            raise LimitError(
                f"A user gets {LINKS_PER_USER} sign-in links in {minutes} minutes. Try again later."
            )
        self._links_made[user] += 1

    def _count_guess(self, key: str) -> None:
        """Before the check, since a limit on failures alone would still let a right guess in."""
        try:
            self._guesses.fail(key, secrets.token_hex(8))
        except LimitError:
            raise LimitError("Too many attempts to sign in. Wait a minute.") from None

    async def _hash(self, password: str, stored: str | None) -> str:
        if self._waiting >= MAX_WAITING:
            raise LimitError("Too many people are signing in at once. Try again.")
        self._waiting += 1
        try:
            async with self._hashing:
                return await asyncio.to_thread(_argon2, password, stored)
        finally:
            self._waiting -= 1


def _argon2(password: str, stored: str | None) -> str:
    """With no `stored`, a new hash. Otherwise `stored` if it is this password's, or nothing."""
    from argon2 import PasswordHasher
    from argon2.exceptions import VerificationError

    # Keyboards differ in how they spell an accented letter.
    secret = unicodedata.normalize("NFKC", password).encode(errors="replace")
    if stored is None:
        return PasswordHasher().hash(secret)
    with suppress(VerificationError):
        PasswordHasher().verify(stored, secret)
        return stored
    return ""
