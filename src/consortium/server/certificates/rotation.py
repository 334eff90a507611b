"""Replacing the CA: `rotate` starts to move agents to a new one, and `retire` ends the old."""

import asyncio
import logging

from consortium.errors import ConflictError
from consortium.protocol import calls, records
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.serving import Serving
from consortium.server.cluster.common import CA
from consortium.server.store.writer import Change
from consortium.server.tasks.resources import Resources

_NAMES_SHOWN = 10

log = logging.getLogger("consortium.certificates")


class Rotation:
    """The key file cannot share a commit with the audit log, so each record goes first."""

    def __init__(self, authority: Authority, serving: Serving, resources: Resources) -> None:
        self._authority = authority
        self._serving = serving
        self._resources = resources
        self._roster = resources.roster
        self._one_at_a_time = asyncio.Lock()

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
        async with self._one_at_a_time:
            state = self._state()
            if state.old:
                raise ConflictError(
                    "A rotation is under way. Finish it with `consortium ca retire` first."
                )
            old = state.current.fingerprint
            entry = audit.entry(caller.name, "ca.rotated", old=old)
            await self._change(self._authority.rotated(), entry)
        log.info("The CA is now %s.", self._authority.issuer)
        self._serving.keep_up()
        return self._state()

    async def retire(self, caller: Caller, call: calls.RetireCa) -> records.Authorities:
        async with self._one_at_a_time:
            state = self._state()
            if state.old is None:
                raise ConflictError("There is no old CA. `consortium ca rotate` comes first.")
            if state.on_old and not call.force:
                raise _still_needed(state.on_old)
            # The ports and ca.pem must have left the old CA before it goes.
            self._serving.renew_if_due()
            details = {"old": state.old.fingerprint, "stranded": state.on_old}
            entry = audit.entry(caller.name, "ca.retired", **details)
            await self._change(self._authority.retired(), entry)
        log.info("%s is retired.", state.old.name)
        self._serving.keep_up()
        return self._state()

    async def _change(self, whole: bytes, entry: Change) -> None:
        node = self._resources.node
        for_the_others = [node.common.saving(CA, whole)] if node else []
        await self._resources.database.writer.commit(entry, *for_the_others)
        self._authority.install(whole)


def _still_needed(behind: list[str]) -> ConflictError:
    names = ", ".join(behind[:_NAMES_SHOWN]) + " ..." * (len(behind) > _NAMES_SHOWN)
    return ConflictError(
        f"{len(behind)} agent(s) still depend on the old CA: {names}. Wait until they have "
        "connected, or revoke them. With --force, each must rejoin with a new invite."
    )
