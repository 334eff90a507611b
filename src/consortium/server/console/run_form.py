"""The form for running a capability, and what it spells.

Its fields become the words of `consortium run`, so the server reads them as it reads those, and
the command that is offered for copying does the same as the button.
"""

import json
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgspec

from consortium.errors import FieldError, InvalidRequestError
from consortium.protocol.calls import Seconds
from consortium.protocol.complaints import invalid
from consortium.protocol.jobs import Rollout
from consortium.protocol.records import Capability
from consortium.server.console.visit import Visit
from consortium.support.display import printable
from consortium.support.durations import parse_duration
from consortium.support.option_schema import DescribedOption, described_options, literal

_SETTINGS = ("batch", "pause", "max_fail", "timeout", "queue_for")
_SWITCHES = ("canary", "online")


class RunForm:
    def __init__(self, visit: Visit, capability: Capability) -> None:
        self.capability = capability
        self.options = described_options(capability.options)
        self.target = visit.text("target") or ""
        self._visit = visit

    def words(self, *, secrets: bool = True) -> list[str]:
        return [
            word
            for option in self.options
            if secrets or not option.secret
            for word in self.words_of(option)
        ]

    def words_of(self, option: DescribedOption) -> list[str]:
        return [f"{option.name}={text}" for text in self._texts(option)]

    def rollout(self) -> Rollout:
        text = self._visit.text
        return Rollout(
            batch=text("batch"),
            canary=bool(text("canary")),
            pause=self.seconds("pause") or 0,
            max_fail=text("max_fail"),
            online=bool(text("online")),
        )

    def request(self) -> dict[str, Any]:
        """The fields that a task and a job have in common."""
        if not self.target:
            raise FieldError("Say which agents to run on.", "target")
        return {
            "target": self.target,
            "capability": self.capability.name,
            "words": self.words(),
            "timeout": self.seconds("timeout"),
            "queue_for": self.seconds("queue_for") or 0,
        }

    def command(self) -> str:
        text = self._visit.text
        operands = [self.target or "TARGET", self.capability.name, *self.words(secrets=False)]
        flags = []
        for option in self.options:
            if option.secret and (option.required or self._texts(option)):
                flags += ["--prompt", option.name]
        for name in _SETTINGS:
            if value := text(name):
                flags += [f"--{name.replace('_', '-')}", value]
        flags += [f"--{name}" for name in _SWITCHES if text(name)]
        # The target may come from a link, and must not be read as a flag.
        words = [*flags, "--", *operands] if self.target.startswith("-") else operands + flags
        return " ".join(["consortium", "run", *map(_shell_word, words)])

    def seconds(self, name: str) -> float | None:
        if not (text := self._visit.text(name)):
            return None
        try:
            return float(msgspec.convert(parse_duration(text), Seconds))
        except msgspec.ValidationError as error:
            raise FieldError(str(invalid(error, name)), name) from None
        except InvalidRequestError as error:
            raise FieldError(f"{error}.", name) from None

    def _texts(self, option: DescribedOption) -> list[str]:
        name = field_name(option)
        if is_ticked(option):
            ticked = self._visit.fields.get(name, [])
            if ticked == _field_values(option, option.default) and not option.required:
                return []
            return [",".join(ticked) if option.container else "true" if ticked else "false"]
        typed = self._visit.raw(name)
        if option.container:
            return [_unquoted(line) for line in typed.split("\n") if line.strip()]
        if option.type != "string":
            typed = typed.strip()
        return [typed] if typed else []


def field_name(option: DescribedOption) -> str:
    return f"option.{option.name}"


def is_ticked(option: DescribedOption) -> bool:
    """Whether it is shown as check boxes, which cannot say "no value"."""
    if option.container:
        return bool(option.choices) and not option.secret
    return option.type == "boolean" and option.default is not None


def filled_in(capability: Capability, arguments: Mapping[str, Any]) -> dict[str, list[str]]:
    """The fields that spell these arguments. Secrets stay empty, and so do defaults that can."""
    fields = {}
    for option in described_options(capability.options):
        value = arguments.get(option.name, option.default)
        if not option.secret and (is_ticked(option) or value != option.default):
            fields[field_name(option)] = _field_values(option, value)
    return fields


def survives_a_page(text: str) -> bool:
    """A page shows control characters as escapes, and a browser sends back what it was shown."""
    return printable(text, keep_newlines=True) == text


def _shell_word(word: str) -> str:
    if survives_a_page(word):
        return shlex.quote(word)
    spelled = (
        chr(byte) if bytes([byte]).isalnum() else f"\\{byte:03o}"
        for byte in word.encode(errors="replace")
    )
    return f"$'{''.join(spelled)}'"


def _field_values(option: DescribedOption, value: Any) -> list[str]:
    if value is None:
        return []
    if is_ticked(option) and not option.container:
        return ["true"] if value else []
    if is_ticked(option) and isinstance(value, list):
        return [_text(each) for each in value]
    if isinstance(value, list | dict):
        return ["\n".join(map(_quoted, _lines(value)))]
    return [_text(value)]


def _text(value: object) -> str:
    return value if isinstance(value, str) else literal(value)


def _lines(value: list[Any] | dict[str, Any]) -> Iterator[str]:
    if isinstance(value, dict):
        return (f"{key}={_text(each)}" for key, each in value.items())
    return map(_text, value)


def _quoted(line: str) -> str:
    """An item that would not come back from a line of its own is written as a JSON string."""
    plain = line.strip() and line.isprintable() and _unquoted(line) == line
    return line if plain else json.dumps(line)


def _unquoted(line: str) -> str:
    if line.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(line))
    return line
