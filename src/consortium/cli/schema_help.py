"""A capability's help, written from the JSON Schema of its options."""

import json
from typing import Any

import click

from consortium.client import Capability
from consortium.support.display import printable

_TYPE_WORDS = {"string": "TEXT", "integer": "INTEGER", "number": "NUMBER", "boolean": "true|false"}
_BOUNDS = {
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "more than {}",
    "exclusiveMaximum": "less than {}",
    "minLength": "{} or more characters",
    "maxLength": "up to {} characters",
    "pattern": "matches {}",
    "minItems": "{} or more items",
    "maxItems": "up to {} items",
    "minProperties": "{} or more keys",
    "maxProperties": "up to {} keys",
}


def write_help(formatter: click.HelpFormatter, capability: Capability, target: str) -> None:
    options = capability.options.get("properties", {})
    required = capability.options.get("required", [])
    words = [_spelling(name, options[name]) for name in required]
    if len(options) > len(required):
        words.append("[NAME=VALUE]...")
    formatter.write_usage("consortium run", printable(" ".join([target, capability.name, *words])))
    if capability.description:
        formatter.write_paragraph()
        with formatter.indentation():
            formatter.write_text(printable(capability.description, keep_newlines=True))
    if options:
        with formatter.section("Arguments"):
            formatter.write_dl(
                [
                    (printable(_spelling(name, schema)), _explanation(schema, name in required))
                    for name, schema in options.items()
                ]
            )


def _element(schema: dict[str, Any]) -> dict[str, Any]:
    """The schema of what one word gives."""
    return schema.get("items") or schema.get("additionalProperties") or schema


def _spelling(name: str, schema: dict[str, Any]) -> str:
    element = _element(schema)
    choices = "|".join(map(_literal, element.get("enum", ())))
    value = choices or _TYPE_WORDS.get(element.get("type", ""), "VALUE")
    return f"{name}=KEY={value}" if schema.get("type") == "object" else f"{name}={value}"


def _explanation(schema: dict[str, Any], required: bool) -> str:
    element = _element(schema)
    notes = ["required"] if required else []
    if element is not schema:
        notes.append("repeatable")
    if schema.get("writeOnly"):
        notes.append("secret")
    if "default" in schema:
        notes.append(f"default: {_literal(schema['default'])}")
    bounds = element | schema
    notes += [form.format(bounds[key]) for key, form in _BOUNDS.items() if key in bounds]
    remarks = f"[{'; '.join(notes)}]" if notes else ""
    return printable(f"{schema.get('description', '')} {remarks}".strip(), keep_newlines=True)


def _literal(value: object) -> str:
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)
