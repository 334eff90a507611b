"""The fleet's return after a restart, which takes longer the larger the fleet is."""

import asyncio

from consortium.server.fleet.roster import Member


class Homecoming:
    """Tasks wait for the agents that were online, until none has come back for `grace` seconds."""

    def __init__(self, grace: float) -> None:
        self._grace = grace
        self._extend()

    def arrive(self, member: Member) -> None:
        # Each counts once, so an agent that comes and goes cannot keep tasks waiting.
        if member.was_online:
            member.was_online = False
            self._extend()

    def awaits_until(self, member: Member) -> float:
        """On the loop's clock."""
        return self._until if member.was_online else 0.0

    def _extend(self) -> None:
        self._until = asyncio.get_running_loop().time() + self._grace
