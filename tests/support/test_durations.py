import pytest

from consortium.errors import InvalidRequestError
from consortium.support.durations import format_duration, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("0s", 0), ("1.6ms", 0.0016), ("500ms", 0.5), ("1.5s", 1.5), ("1h30m", 5400), ("2d", 172800)],
)
def test_both_ways(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)
    assert format_duration(seconds) == text


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), (".5", 0.5), (" 1h 30m ", 5400), ("1m5ms", 60.005)]
)
def test_other_spellings(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text",
    ["", " ", "s", "-1", "-5s", "nan", "inf", "1e3", "1h30", "1s1s", "1M", "3651d", "9" * 400],
)
def test_refused(text):
    with pytest.raises(InvalidRequestError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"), [(-3, "0s"), (0.9996, "1s"), (59.97, "1m"), (3599.7, "1h"), (61, "1m1s")]
)
def test_rounding_carries(seconds, text):
    assert format_duration(seconds) == text
