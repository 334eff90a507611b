from datetime import datetime

import pytest

from consortium.errors import InvalidRequestError
from consortium.server.schedules.timetable import Timetable


def at(text):
    return datetime.fromisoformat(f"{text}Z").timestamp()


# Berlin's clocks go from 02:00 to 03:00 on 28 March 2027, and back to 02:00 on 31 October.
CASES = [
    ("30 2 * * *", "2027-03-26T12:00", "03-27T01:30 03-28T01:00 03-29T00:30"),
    ("30 2 * * *", "2027-10-29T12:00", "10-30T00:30 10-31T00:30 11-01T01:30"),
    ("30 2 * * *", "2027-10-31T01:10", "11-01T01:30"),
    ("15,45 2 * * *", "2027-03-27T12:00", "03-28T01:00 03-29T00:15"),
    ("30 * * * *", "2027-10-30T23:00", "10-30T23:30 10-31T00:30 10-31T01:30 10-31T02:30"),
    ("30 * * * *", "2027-03-28T00:00", "03-28T00:30 03-28T01:30"),
    ("0 9 1 * mon", "2027-05-25T00:00", "05-31T07:00 06-01T07:00 06-07T07:00"),
]


@pytest.mark.parametrize(("cron", "start", "times"), CASES)
def test_daylight_saving(cron, start, times):
    timetable, moment = Timetable(cron, "europe/berlin"), at(start)
    expected = [at(f"2027-{each}") for each in times.split()]
    assert [moment := timetable.after(moment) for _ in expected] == expected
    for now in range(int(expected[0]), int(expected[-1]) + 1, 1200):
        assert timetable.latest(expected[0], now) == max(t for t in expected if t <= now)


def test_the_latest_of_a_century_of_minutes():
    now = at("2127-01-01T10:00:30")
    assert Timetable("* * * * *", "UTC").latest(at("2027-01-01T00:00"), now) == now - 30


@pytest.mark.parametrize(
    ("cron", "zone"),
    [(cron, "UTC") for cron in ("", "@daily", "* * * * * *", "60 * * * *", "0 0 30 2 *")]
    + [("* * * * *", zone) for zone in ("", "Mars/Base", "../UTC", "Europe", "localtime")],
)
def test_refusals(cron, zone):
    with pytest.raises(InvalidRequestError, match="Write"):
        Timetable(cron, zone)
