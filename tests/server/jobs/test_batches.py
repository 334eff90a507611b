import pytest

from consortium.errors import InvalidRequestError
from consortium.protocol.jobs import Rollout
from consortium.server.jobs import batches


@pytest.mark.parametrize(
    ("rollout", "numbers"),
    [
        (Rollout(), [0, 0, 0, 0, 0]),
        (Rollout(batch=2), [0, 0, 1, 1, 2]),
        (Rollout(batch="59%"), [0, 0, 1, 1, 2]),
        (Rollout(batch="1%"), [0, 1, 2, 3, 4]),
        (Rollout(canary=True), [0, 1, 1, 1, 1]),
        (Rollout(batch="3", canary=True), [0, 1, 1, 1, 2]),
    ],
)
def test_hosts_fall_into_batches(rollout, numbers):
    assert batches.batch_numbers(rollout, 5) == numbers


@pytest.mark.parametrize(
    ("limit", "total", "allowed"),
    [(0, 4, 0), ("0%", 4, 0), ("25%", 4, 1), ("24.9%", 4, 0), ("29%", 100, 29), ("2.3%", 1000, 23)],
)
def test_the_failure_limit_is_exact(limit, total, allowed):
    assert batches.failures_allowed(Rollout(max_fail=limit), total) == allowed


@pytest.mark.parametrize(
    "given",
    [{"batch": each} for each in (0, "0%", -1, "", "101%", "1.5", "1e3", "many")]
    + [{"max_fail": "-1"}, {"pause": 1}],
)
def test_a_rollout_that_makes_no_sense_is_refused(given):
    with pytest.raises(InvalidRequestError):
        batches.check(Rollout(**given))
