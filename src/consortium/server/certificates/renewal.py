"""Keeps every certificate fresh, and ends the links of agents whose own is no longer good.

One sweep by the wall clock does it all. Timers would miss the time that a machine is suspended.
"""

import asyncio
import logging
import random
import time
from dataclasses import dataclass

from consortium.errors import AuthenticationError
from consortium.link.socket import MessageSocket
from consortium.protocol.messages import Refusal, Renewal, Renewed, how_to_rejoin
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.credential import Credential
from consortium.server.certificates.serving import Serving
from consortium.server.fleet.roster import Member, Roster
from consortium.server.settings import RENEWAL_SHARE
from consortium.support.display import printable

SWEEP_SECONDS = 1.0
LONGEST_RETRY_SECONDS = 600.0

log = logging.getLogger("consortium.certificates")


@dataclass(slots=True)
class _Holder:
    member: Member
    held: Credential
    least_left: float
    """The seconds of life at which it is renewed."""
    offered: Credential | None = None
    offered_at: float = 0


class Renewals:
    def __init__(self, authority: Authority, serving: Serving, roster: Roster) -> None:
        self._authority = authority
        self._serving = serving
        self._roster = roster
        self._lifetime = authority.lifetimes.agent_lifetime
        self._retry = min(LONGEST_RETRY_SECONDS, self._lifetime / 16)
        self._holders: dict[MessageSocket, _Holder] = {}

    def refusal(self, member: Member, held: Credential) -> AuthenticationError | None:
        if held.issuer not in self._authority.issuers:
            problem = "comes from a CA that was retired"
        elif held.expires_at < time.time():
            problem = "has expired"
        else:
            return None
        return AuthenticationError(f"its certificate {problem}; {how_to_rejoin(member.name)}")

    def watch(self, link: MessageSocket, member: Member, held: Credential) -> None:
        # Spread out, so that a fleet that enrolled together does not renew together.
        least_left = self._lifetime * (1 - RENEWAL_SHARE * random.uniform(0.5, 1))
        self._holders[link] = _Holder(member, held, least_left)
        self._roster.certify(member, held.issuer, held.expires_at)

    def forget(self, link: MessageSocket) -> None:
        self._holders.pop(link, None)

    def on_renewed(self, link: MessageSocket, reply: Renewed) -> None:
        holder = self._holders[link]
        offered, holder.offered = holder.offered, None
        if offered and reply.problem:
            problem = printable(reply.problem)
            log.warning("%s did not take its new certificate: %s", holder.member.name, problem)
        elif offered:
            holder.held, holder.offered_at = offered, 0
            self._roster.certify(holder.member, offered.issuer, offered.expires_at)

    async def run(self) -> None:
        lifetime = min(self._lifetime, self._authority.lifetimes.server_lifetime)
        while True:
            await asyncio.sleep(min(SWEEP_SECONDS, lifetime / 16))
            try:
                await self._sweep()
                self._serving.keep_up()
            except Exception:  # If this loop ended, the whole fleet would expire unannounced.
                log.exception("A round of renewals failed")

    async def _sweep(self) -> None:
        now, issuer, lifetime = time.time(), self._authority.issuer, self._lifetime
        due = [
            link
            for link, holder in self._holders.items()
            if holder.held.issuer != issuer
            or not holder.least_left < holder.held.expires_at - now <= lifetime
        ]
        for link in due:
            if holder := self._holders.get(link):
                self._attend(link, holder)
                # Tasks get their turn between two signatures.
                await asyncio.sleep(0)

    def _attend(self, link: MessageSocket, holder: _Holder) -> None:
        now = time.time()
        if error := self.refusal(holder.member, holder.held):
            log.warning("Dropped the link of %s: %s.", holder.member.name, error)
            link.send(Refusal(error.code, str(error)))
            link.close()
        elif (
            holder.offered is None
            and abs(now - holder.offered_at) > self._retry
            # An agent that took a new CA could not reach a port that still shows the old one.
            and self._serving.follows_authority
        ):
            certificate = self._authority.renew_agent(holder.held)
            holder.offered, holder.offered_at = Credential.from_pem(certificate), now
            link.send(Renewal(certificate, self._authority.ca_pem))
