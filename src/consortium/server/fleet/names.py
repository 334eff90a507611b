"""What an agent's name and labels may be, so that they are safe in a target and in a path."""

import re
from collections.abc import Mapping

from consortium.errors import InvalidRequestError, LimitError
from consortium.server.fleet.targets import FACTS

MAX_LABELS = 64
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_KEY = re.compile(r"\w[\w./-]{0,127}")
_VALUE = re.compile(r"(\w[\w./:@+ -]{0,255}(?<! ))?")


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidRequestError(
            f"{name!r:.80} cannot be an agent's name. Use up to 128 letters, digits, '_', '.' "
            "and '-', starting with a letter or a digit."
        )


def check_labels(labels: Mapping[str, str]) -> None:
    if len(labels) > MAX_LABELS:
        raise LimitError(f"An agent has at most {MAX_LABELS} labels.")
    for key, value in labels.items():
        if key.startswith(FACTS):
            raise InvalidRequestError(f"A label cannot start with {FACTS!r}: that names a fact.")
        if not (_KEY.fullmatch(key) and _VALUE.fullmatch(value)):
            raise InvalidRequestError(
                f"{f'{key}={value}'!r:.120} cannot be a label. Use letters, digits and _ . / - "
                "(in a value also : @ + and spaces), starting with a letter or a digit."
            )
