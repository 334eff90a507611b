"""Replacing the CA: `rotate` starts to move agents to a new one, and `retire` ends the old."""

import logging

from consortium.errors import ConflictError
from consortium.protocol import calls, records
from consortium.server.access.authority import Authority
from consortium.server.access.tokens import Caller
from consortium.server.certificates.serving import Serving
from consortium.server.fleet.roster import Roster

_NAMES_SHOWN = 10

log = logging.getLogger("consortium.certificates")


class Rotation:
    def __init__(self, authority: Authority, serving: Serving, roster: Roster) -> None:
        self._authority = authority
        self._serving = serving
        self._roster = roster

    async def show(self, *_: object) -> records.Authorities:
        return self._state()

    def _state(self) -> records.Authorities:
        current, old = self._authority.describe()
        behind: list[str] = []
        stranded: list[str] = []
        for member in self._roster.select(None):
            if member.issuer != current.name:
                (behind if old and member.issuer == old.name else stranded).append(member.name)
        return records.Authorities(current, old, behind, stranded)

    async def rotate(self, caller: Caller, _: calls.RotateCa) -> records.Authorities:
        if self._state().old:
            raise ConflictError(
                "A rotation is under way. Finish it with `consortium ca retire` first."
            )
        self._authority.rotate()
        log.info("The CA is now %s.", self._authority.issuer)
        self._serving.keep_up()
        return self._state()

    async def retire(self, caller: Caller, call: calls.RetireCa) -> records.Authorities:
        state = self._state()
        if state.old is None:
            raise ConflictError("There is no old CA to retire. `consortium ca rotate` comes first.")
        if (behind := state.on_old) and not call.force:
            names = ", ".join(behind[:_NAMES_SHOWN]) + " ..." * (len(behind) > _NAMES_SHOWN)
            raise ConflictError(
                f"{len(behind)} agent(s) still depend on the old CA: {names}. Wait until they have "
                "connected, or revoke them. With --force, each must rejoin with a new invite."
            )
        # The ports and ca.pem must have left the old CA before it goes.
        self._serving.renew_if_due()
        self._authority.retire()
        log.info("%s is retired.", state.old.name)
        self._serving.keep_up()
        return self._state()
