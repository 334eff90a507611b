"""A capability's options, read back from their JSON Schema for help texts and forms."""

import json
from dataclasses import dataclass
from typing import Any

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


@dataclass(frozen=True)
class DescribedOption:
    name: str
    description: str
    required: bool
    secret: bool
    default: Any
    container: str | None
    """`array` or `object`, if it takes several words."""
    type: str
    """The JSON type of what one word gives."""
    choices: list[str]
    bounds: list[str]
    """In words."""


def described_options(schema: dict[str, Any]) -> list[DescribedOption]:
    required = schema.get("required", [])
    options = schema.get("properties", {})
    return [_describe(name, option, name in required) for name, option in options.items()]


def literal(value: object) -> str:
    """A value as it is typed."""
    return value if value and isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _describe(name: str, schema: dict[str, Any], required: bool) -> DescribedOption:
    element = schema.get("items") or schema.get("additionalProperties") or schema
    limits = element | schema
    return DescribedOption(
        name=name,
        description=schema.get("description", ""),
        required=required,
        secret=bool(schema.get("writeOnly")),
        default=schema.get("default"),
        container=None if element is schema else schema["type"],
        type=element.get("type", ""),
        choices=[literal(choice) for choice in element.get("enum", ())],
        bounds=[form.format(limits[key]) for key, form in _BOUNDS.items() if key in limits],
    )
