"""A capability's help, written from the JSON Schema of its options."""

import click

from consortium.client import Capability
from consortium.support.display import printable
from consortium.support.option_schema import DescribedOption, described_options, literal

_TYPE_WORDS = {"string": "TEXT", "integer": "INTEGER", "number": "NUMBER", "boolean": "true|false"}


def write_help(formatter: click.HelpFormatter, capability: Capability, target: str) -> None:
    options = described_options(capability.options)
    words = [_spelling(option) for option in options if option.required]
    if len(options) > len(words):
        words.append("[NAME=VALUE]...")
    formatter.write_usage("consortium run", printable(" ".join([target, capability.name, *words])))
    if capability.description:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(printable(capability.description, keep_newlines=True))
    if options:
        with formatter.section("Arguments"):
            formatter.write_dl([(printable(_spelling(o)), _explanation(o)) for o in options])


def _spelling(option: DescribedOption) -> str:
    value = "|".join(option.choices) or _TYPE_WORDS.get(option.type, "VALUE")
    return f"{option.name}={'KEY=' * (option.container == 'object')}{value}"


def _explanation(option: DescribedOption) -> str:
    notes = ["required"] if option.required else []
    if option.container:
        notes.append("repeatable")
    if option.secret:
        notes.append("secret")
    if option.default is not None:
        notes.append(f"default: {literal(option.default)}")
    notes += option.bounds
    remarks = f"[{'; '.join(notes)}]" if notes else ""
    return printable(f"{option.description} {remarks}".strip(), keep_newlines=True)
