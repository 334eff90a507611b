"""Puts refusals in the audit log, at a rate at which no user can fill it."""

import asyncio
from collections import Counter
from typing import Any

from consortium.protocol import calls
from consortium.server.access import audit
from consortium.server.store.writer import Writer

RECORDED_IN_A_PERIOD = 100
PERIOD_SECONDS = 600.0


class Denials:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._in_period: Counter[str] = Counter()

    def record(self, actor: str, call: calls.Call[Any], error: Exception) -> None:
        """The call's arguments are left out, since they may hold secrets."""
        self._in_period[actor] += 1
        count = self._in_period[actor]
        if count == 1:
            asyncio.get_running_loop().call_later(PERIOD_SECONDS, self._end_period, actor)
        if count <= RECORDED_IN_A_PERIOD:
            self._write(actor, "access.denied", call=type(call).__name__, reason=str(error))
        elif count == RECORDED_IN_A_PERIOD + 1:
            # Now, since the count would not outlast a restart.
            self._write(actor, "access.denied_too_often")

    def _end_period(self, actor: str) -> None:
        if (left_out := self._in_period.pop(actor) - RECORDED_IN_A_PERIOD) > 0:
            self._write(actor, "access.denied_unrecorded", count=left_out)

    def _write(self, actor: str, action: str, **details: Any) -> None:
        self._writer.write(*audit.entry(actor, action, **details))
