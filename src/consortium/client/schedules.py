"""The SDK's methods for schedules."""

from functools import partial
from typing import Unpack

from consortium.client.jobs import Arguments, JobOptions, Jobs
from consortium.client.paging import collect
from consortium.protocol import calls
from consortium.protocol.schedules import Schedule


class Schedules(Jobs):
    """Part of `AsyncClient`."""

    async def add_schedule(
        self,
        name: str,
        cron: str,
        target: str,
        capability: str,
        arguments: Arguments = None,
        *,
        time_zone: str = "UTC",
        overlap: bool = False,
        catch_up: float = calls.CATCH_UP_SECONDS,
        **options: Unpack[JobOptions],
    ) -> Schedule:
        """Each firing starts a job with the rights that you have then."""
        job = self._job(target, capability, arguments, **options)
        call = calls.AddSchedule(name, cron, job, time_zone, overlap, catch_up)
        return await self._connection.call(call)

    async def list_schedules(
        self, owner: str | None = None, *, after: str | None = None, limit: int | None = None
    ) -> list[Schedule]:
        """By name, from the one that follows `after`."""
        ask = partial(calls.ListSchedules, owner)
        return await collect(self._connection, ask, "name", after, limit)

    async def pause_schedule(self, name: str) -> Schedule:
        """Start no jobs until it is resumed."""
        return await self._connection.call(calls.PauseSchedule(name))

    async def resume_schedule(self, name: str) -> Schedule:
        """The times that passed while it was paused are not made up for."""
        return await self._connection.call(calls.PauseSchedule(name, paused=False))

    async def remove_schedule(self, name: str) -> None:
        """A job that it has started goes on."""
        await self._connection.call(calls.RemoveSchedule(name))
