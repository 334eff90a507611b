"""An agent's link that breaks where a test says."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from consortium.agent.runtime import Runtime
from consortium.agent.uplink import Link, Uplink
from consortium.protocol.messages import Item, Launch

Direction = Literal["server", "agent"]

_RETRY_SECONDS = 0.01


@dataclass(frozen=True, slots=True)
class Cut:
    """A cut that took place. Both fields are None if it was asked for at once."""

    at_message: int | None = None
    towards: Direction | None = None


class Cutter:
    """Counts task messages over all the links that the agent makes."""

    def __init__(self) -> None:
        self.cuts: list[Cut] = []
        self.link: Link | None = None
        self._passed: dict[Direction, int] = {"server": 0, "agent": 0}
        self._planned: dict[tuple[Direction, int], Cut] = {}

    def cut_now(self) -> None:
        if self.link and self.link.transport:
            self.cuts.append(Cut())
            self.link.abort()

    def plan(self, at_message: int, towards: Direction) -> None:
        if towards not in self._passed:
            raise ValueError(f"towards must be 'server' or 'agent', not {towards!r}")
        if at_message < 1:
            raise ValueError(f"at_message counts from 1, so it cannot be {at_message}")
        self._planned[towards, self._passed[towards] + at_message] = Cut(at_message, towards)

    def loses(self, message: object, towards: Direction) -> bool:
        if not isinstance(message, Item | Launch):
            return False
        self._passed[towards] += 1
        if cut := self._planned.pop((towards, self._passed[towards]), None):
            self.cuts.append(cut)
        return cut is not None


class CuttableUplink(Uplink):
    def __init__(self, cutter: Cutter, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._cutter = cutter

    def new_link(self, runtime: Runtime, welcomed: Callable[[], None]) -> Link:
        self._cutter.link = link = _CuttableLink(self._cutter, runtime, welcomed)
        return link

    async def pause_before_retry(self, failures: int) -> None:
        await asyncio.sleep(_RETRY_SECONDS)


class _CuttableLink(Link):
    def __init__(self, cutter: Cutter, runtime: Runtime, welcomed: Callable[[], None]) -> None:
        super().__init__(runtime, welcomed)
        self._cutter = cutter

    def send(self, message: object, bulk: bytes = b"") -> None:
        if self.transport and self._cutter.loses(message, "server"):
            self.flush()
            self.abort()
        else:
            super().send(message, bulk)

    def on_message(self, message: Any) -> None:
        if self._cutter.loses(message, "agent"):
            self.abort()
        else:
            super().on_message(message)
