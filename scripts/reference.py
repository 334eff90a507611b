"""Writes docs/reference from the product's declarations: `python3 scripts/dev.py docs`."""

import ast
import inspect
import re
from collections import Counter
from itertools import pairwise
from pathlib import Path
from typing import get_args, get_type_hints, is_typeddict

import click
import msgspec

from consortium.agent.cli import agent
from consortium.cli.group import consortium
from consortium.client import AsyncClient
from consortium.local.server import command as server_command
from consortium.server.api.bridge import PREFIX
from consortium.server.api.rest import make_app
from consortium.server.catalogue import BUILT_IN, Catalogue
from consortium.server.settings import Configuration
from consortium.support.option_schema import described_options, literal

FOLDER = Path(__file__).parent.parent / "docs" / "reference"
NOTICE = "<!-- Written by `python3 scripts/dev.py docs`. Edit the declarations, not this page. -->"
PROGRAMS = {"consortium": consortium, "consortium-agent": agent}
SHARED_BY = 3
"""An option that this many of a program's commands take is explained once."""


def code(text):
    return f"`{text}`"


def codes(texts):
    return ", ".join(map(code, texts))


def prose(text):
    """A help text on one line, with what Markdown would take for markup escaped."""
    parts = " ".join((text or "").split()).split("`")
    parts[::2] = [re.sub(r"([*<~$])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)


def table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    escaped = [[cell.replace("|", r"\|") for cell in line] for line in lines]
    return "\n".join(f"| {' | '.join(line)} |" for line in escaped)


def attribute_docs(kind):
    """The strings that follow a class's attributes, which Python itself does not keep."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    return {
        field.target.id: prose(after.value.value)
        for field, after in pairwise(body)
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def children(context):
    group = context.command
    names = group.list_commands(context) if isinstance(group, click.Group) else []
    return [click.Context(group.get_command(context, name), context, name) for name in names]


def option_rows(context):
    options = [each for each in context.command.params if isinstance(each, click.Option)]
    records = [record for each in options if (record := each.get_help_record(context))]
    return [(code(flags), prose(text)) for flags, text in records if "--help" not in flags]


def command_help(command):
    # A paragraph that click must not wrap holds examples, which the topic pages have.
    paragraphs = inspect.cleandoc(command.help).split("\n\n")
    return prose(" ".join(each for each in paragraphs if not each.startswith("\b")))


def command_rows(context, shared):
    name = context.command_path.partition(" ")[2]
    usage = [word for word in context.command.collect_usage_pieces(context) if word != "[OPTIONS]"]
    options = option_rows(context)
    also = ", ".join(flags for flags, text in options if (flags, text) in shared)
    does = command_help(context.command) + (f" Also {also}." if also else "")
    own = [row for row in options if row not in shared]
    return [(f"**{code(' '.join([name, *usage]))}**", does), *own]


def commands_page():
    yield "# Commands and options"
    yield (
        "Each command prints the same with `--help`. [The command line](../cli.md) explains "
        "targets, output and exit codes."
    )
    for program, group in PROGRAMS.items():
        tops = children(click.Context(group, info_name=program))
        leaves = {top: children(top) or [top] for top in tops}
        uses = Counter(row for top in tops for leaf in leaves[top] for row in option_rows(leaf))
        shared = [row for row, count in uses.items() if count >= SHARED_BY]
        heads = ["Command, and its options", "Meaning"]
        yield f"## {program}"
        single = [row for top in tops if leaves[top] == [top] for row in command_rows(top, shared)]
        yield table(heads, single)
        for top in tops:
            if leaves[top] != [top]:
                yield f"### {top.command_path}"
                yield command_help(top.command)
                yield table(heads, [row for c in leaves[top] for row in command_rows(c, shared)])
        yield f"### Shared options of {program}"
        yield table(["Option", "Meaning"], shared)


def capability_option_row(option):
    kind = " or ".join(option.choices) or option.type
    kind = {"array": f"list of {kind}", "object": f"dictionary of {kind}"}.get(
        option.container, kind
    )
    default = "" if option.default is None else code(literal(option.default))
    bounds = [re.sub(r"^matches (.*)", r"matches `\1`", bound) for bound in option.bounds]
    kind = ", ".join([kind, *bounds])
    default = "Required" if option.required else default
    return code(option.name), kind, default, prose(option.description)


def capabilities_page():
    yield "# Built-in capabilities"
    yield (
        "Run one with `consortium run TARGET NAME OPTION=VALUE`. [Commands](../commands.md) and "
        "[Files](../files.md) describe how they behave and what they return."
    )
    for each in [each.record() for each in Catalogue([]).all() if each.origin == BUILT_IN]:
        yield f"## {each.name}"
        notes = [prose(each.description), "Resumable." if each.resumable else "Not resumable."]
        notes += [f"ATT&CK [{label.id}]({label.url})." for label in each.mitre_attack_techniques]
        yield " ".join(notes)
        if options := described_options(each.options):
            yield table(
                ["Option", "Type", "Default", "Meaning"], map(capability_option_row, options)
            )


def field(name, schema, required):
    default = schema.get("default")
    if required:
        return f"**{code(name)}**"
    if isinstance(default, float) and default.is_integer():
        default = int(default)
    return code(name if default in (None, "", {}) else f"{name}={literal(default)}")


def rest_page():
    yield "# REST routes"
    yield (
        f"Paths start with `{PREFIX}`. What is required is in bold, and a default follows `=`. "
        "Times are in seconds. [The API](../api.md#rest) explains tokens and errors."
    )
    description = make_app(None, None).openapi_schema.to_schema()

    def fields(schema):
        if "$ref" not in schema:
            return "an object"
        schema = description["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
        return ", ".join(
            field(name, each, name in schema["required"])
            + (f" ({fields(each)})" if "$ref" in each else "")
            for name, each in schema["properties"].items()
        )

    rows = []
    for path, operations in description["paths"].items():
        for method, operation in operations.items():
            takes = []
            for place in ("query", "header"):
                if found := [p for p in operation.get("parameters", []) if p["in"] == place]:
                    named = ", ".join(field(p["name"], p["schema"], p["required"]) for p in found)
                    takes.append(f"{place.title()}: {named}.")
            if body := operation.get("requestBody"):
                takes.append(f"JSON: {fields(body['content']['application/json']['schema'])}.")
            route = code(f"{method.upper()} {path.removeprefix(PREFIX)}")
            rows.append((route, " ".join(takes), prose(operation.get("description"))))
    yield table(["Route", "Takes", "Notes"], rows)


def types_within(hint, wanted, found):
    """Adds to `found` each type in `hint` that is `wanted`, and those in its fields."""
    if wanted(hint) and hint not in found:
        found.append(hint)
        for each in get_type_hints(hint).values():
            types_within(each, wanted, found)
    for each in get_args(hint):
        types_within(each, wanted, found)


def method_row(name, method):
    signature = inspect.signature(method)
    parameters = [
        each.replace(annotation=each.empty)
        for each in signature.parameters.values()
        if each.name != "self"
    ]
    call = f"{name}{inspect.Signature(parameters)}"
    for each in signature.parameters.values():
        if each.kind is each.VAR_KEYWORD:
            call = call.replace(f"**{each.name}", f"**{get_args(each.annotation)[0].__name__}")
    returns = re.sub(r"\w+\.", "", inspect.formatannotation(signature.return_annotation))
    return code(call), "" if returns == "None" else code(returns), prose(method.__doc__)


def sdk_page():
    yield "# SDK methods"
    yield (
        "Those of `consortium.client.AsyncClient`. `Client` has the same, without `await` and with "
        "plain iterators. Times are in seconds. [The API](../api.md#the-sdk) has examples."
    )
    methods = {
        name: getattr(AsyncClient, name)
        for kind in AsyncClient.__mro__
        for name in vars(kind)
        if not name.startswith("_") and inspect.isroutine(getattr(AsyncClient, name))
    }
    yield table(["Method", "Returns", "Notes"], [method_row(*each) for each in methods.items()])

    options, records = [], []
    for method in methods.values():
        for hint in get_type_hints(method).values():
            types_within(hint, is_typeddict, options)
            types_within(hint, lambda kind: isinstance(kind, type(msgspec.Struct)), records)
    yield "## Keywords"
    yield "Those of `JobOptions` alone are the [rollout options](../jobs.md#rollout-options)."
    notes = {name: text for kind in options for name, text in attribute_docs(kind).items()}
    keywords = {name: None for kind in options for name in get_type_hints(kind)}
    takers = {n: codes(k.__name__ for k in options if n in get_type_hints(k)) for n in keywords}
    yield table(
        ["Keyword", "In", "Notes"], [(code(n), takers[n], notes.get(n, "")) for n in keywords]
    )
    yield "## Records"
    yield "REST returns the same fields as JSON."
    records.sort(key=lambda kind: kind.__name__)
    rows = [(code(kind.__name__), codes(kind.__struct_fields__)) for kind in records]
    yield table(["Record", "Fields"], rows)


def setting_row(key, quantity, default, meaning):
    if default is not None:
        default = code(f'"{quantity.show(default)}"' if quantity.parse else default)
    bounds = f"{quantity.show(quantity.least)} to {quantity.show(quantity.most)}"
    return code(key), *(text.replace(".0 ", " ") for text in (default or "", bounds)), meaning


def settings_page():
    yield "# server.toml"
    yield "[The server](../server.md#servertoml) says where it is, and how values are written."
    tables, rows = get_type_hints(Configuration), []
    context = click.Context(server_command)
    for option in server_command.params:
        if (key := option.opts[0].removeprefix("--").replace("-", "_")) in tables:
            flags, text = option.get_help_record(context)
            value = flags.partition(" ")[2]
            rows.append((code(key), "A list of " * option.multiple + code(value), prose(text)))
            del tables[key]
    yield table(["Key", "Value", "Meaning"], rows)
    for name, kind in tables.items():
        yield f"## [{name}]"
        meanings, defaults = attribute_docs(kind), kind()
        rows = [
            setting_row(key, hint.__metadata__[0], getattr(defaults, key), meanings[key])
            for key, hint in get_type_hints(kind, include_extras=True).items()
        ]
        yield table(["Key", "Default", "Bounds", "Meaning"], rows)


PAGES = {
    "commands.md": commands_page,
    "capabilities.md": capabilities_page,
    "rest.md": rest_page,
    "sdk.md": sdk_page,
    "settings.md": settings_page,
}


def render(name):
    return "\n\n".join([NOTICE, *PAGES[name]()]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (FOLDER / name).write_text(render(name), encoding="utf-8")
