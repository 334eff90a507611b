"""A rollout's arithmetic. It is exact: no share is ever a float."""

import re
from fractions import Fraction

from consortium.errors import FieldError
from consortium.protocol.jobs import Amount, Rollout

_AMOUNT = re.compile(r"([0-9]+)|([0-9]+(?:\.[0-9]+)?) ?%")


def batch_numbers(rollout: Rollout, total: int) -> list[int]:
    """Each host's batch, from 0. A share is rounded down, but never to none."""
    size = total if rollout.batch is None else _hosts("batch", rollout.batch, total)
    ahead = int(rollout.canary)
    return [0] * ahead + [ahead + place // max(size, 1) for place in range(total - ahead)]


def failures_allowed(rollout: Rollout, total: int) -> int:
    return total if rollout.max_fail is None else _hosts("max-fail", rollout.max_fail, total)


def check(rollout: Rollout) -> None:
    failures_allowed(rollout, 1)
    if rollout.batch is not None and not _read("batch", rollout.batch)[0]:
        raise FieldError("A batch cannot be empty. Give at least 1, or a share like 10%.", "batch")
    if rollout.pause and rollout.batch is None and not rollout.canary:
        raise FieldError("A pause comes between batches. Give a batch size or a canary.", "pause")


def _hosts(name: str, amount: Amount, total: int) -> int:
    number, is_share = _read(name, amount)
    return int(number * total / 100 if is_share else number)


def _read(name: str, amount: Amount) -> tuple[Fraction, bool]:
    found = _AMOUNT.fullmatch(str(amount).strip())
    if not found or (found[2] and Fraction(found[2]) > 100):
        raise FieldError(
            f"{name} takes a number of hosts, like 5, or a share up to 100%, not {amount!r}.",
            name.replace("-", "_"),
        )
    return Fraction(found[1] or found[2]), bool(found[2])
