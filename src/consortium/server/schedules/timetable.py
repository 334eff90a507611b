"""When a cron expression is due in a time zone. Times are seconds since the epoch."""

from collections.abc import Iterator
from datetime import datetime
from functools import cache
from zoneinfo import ZoneInfo, available_timezones

from cronsim import CronSim, CronSimError

from consortium.errors import FieldError

_ADVICE = "Write five fields, like '30 2 * * mon-fri': minute, hour, day, month, weekday."
_LONGEST_SHIFT = 3 * 3600
"""Of a zone's clocks for daylight saving."""


class Timetable:
    def __init__(self, cron: str, time_zone: str) -> None:
        if (zone := _zones().get(time_zone.lower())) is None:
            raise FieldError(
                f"{time_zone!r:.80} is not a time zone. Write one like Europe/Berlin, or UTC.",
                "time_zone",
            )
        self.cron, self.zone = " ".join(cron.split()), ZoneInfo(zone)
        try:
            if len(cron.split()) != 5:
                raise CronSimError("Wrong number of fields")
            if self.after(0) is None:
                raise CronSimError("No date matches")
        except CronSimError as error:
            raise FieldError(f"{cron!r:.80}: {error}. {_ADVICE}", "cron") from None

    def after(self, moment: float) -> float | None:
        # In the second pass of a repeated hour, the library offers the first pass again.
        return next((due for due in self._from(moment) if due > moment), None)

    def latest(self, due: float, now: float) -> float:
        """The last time that has come, given that `due` has."""
        before = next(self._from(now, reverse=True), due)
        # Forwards from there, since backwards the library reads a changing hour another way.
        for later in self._from(max(due, before - _LONGEST_SHIFT)):
            if later > now:
                break
            due = max(due, later)
        return due

    def _from(self, moment: float, *, reverse: bool = False) -> Iterator[float]:
        start = datetime.fromtimestamp(moment, self.zone)
        return (each.timestamp() for each in CronSim(self.cron, start, reverse))


@cache
def _zones() -> dict[str, str]:
    return {name.lower(): name for name in available_timezones() - {"localtime"}}
