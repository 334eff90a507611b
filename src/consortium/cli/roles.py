"""`consortium roles`."""

from pathlib import Path

import click

from consortium.cli.connect import connected
from consortium.cli.options import PAIR, names_option, profile_option
from consortium.cli.role_checks import likely_typos
from consortium.cli.tables import print_list
from consortium.client import AsyncClient
from consortium.errors import InvalidRequestError, NotFoundError
from consortium.protocol.access import Action, Grant, Right, RoleDefinition
from consortium.support.command_line import json_option, notice, print_json, say
from consortium.support.display import printable
from consortium.support.toml_files import format_toml, read_toml, suggest


@click.group("roles")
@profile_option
def command() -> None:
    """List, show, set and remove roles."""


@command.command("list")
@json_option
@connected
async def list_roles(client: AsyncClient, as_json: bool) -> None:
    """List the stock roles and your own."""
    print_list(
        await client.list_roles(),
        as_json,
        ("NAME", "RIGHTS", "GRANTS"),
        lambda role: (role.name, ",".join(role.rights), "; ".join(map(_summary, role.grants))),
        if_empty="No roles.",
    )


@command.command()
@click.argument("name")
@json_option
@connected
async def show(client: AsyncClient, name: str, as_json: bool) -> None:
    """Print a role as the TOML that `roles set --file` reads."""
    roles = {role.name: role for role in await client.list_roles()}
    if name not in roles:
        raise NotFoundError(f"No role is named {name!r}.{suggest(name, roles)}")
    role = roles[name]
    if as_json:
        print_json(role)
    else:
        text = format_toml(RoleDefinition(role.grants, role.rights))
        say(printable(text, keep_newlines=True).rstrip())


@command.command("set")
@click.argument("name")
@click.option("--file", type=click.Path(path_type=Path), help="The whole role, as TOML.")
@names_option("--run", help="Capabilities that it may run.")
@names_option("--read", help="Capabilities whose tasks it may read.")
@names_option("--approve", help="Capabilities whose tasks it may approve.")
@click.option("--target", help="The agents that these grants cover. Default: all.")
@click.option(
    "--argument",
    "arguments",
    type=PAIR,
    metavar="NAME=PATTERN",
    multiple=True,
    help="A pattern for a text option. Options that are not named must keep their defaults.",
)
@click.option(
    "--right",
    "rights",
    type=click.Choice([right.value for right in Right]),
    multiple=True,
    help="A right apart from tasks. Repeatable.",
)
@json_option
@connected
async def set_role(
    client: AsyncClient,
    name: str,
    file: Path | None,
    run: list[str],
    read: list[str],
    approve: list[str],
    target: str | None,
    arguments: tuple[tuple[str, str], ...],
    rights: tuple[str, ...],
    as_json: bool,
) -> None:
    """Add a role or replace it whole, from a file or from flags.

    \b
      consortium roles set logs --run tail,ls --target role=web --argument 'path=/var/log/*'
      consortium roles set oncall --file oncall.toml
    """
    if len(dict(arguments)) < len(arguments):
        raise click.UsageError("Give each --argument once. For alternatives, use --file.")
    grants = [
        Grant([action], names, "*" if target is None else target, dict(arguments) or None)
        for action, names in {Action.RUN: run, Action.READ: read, Action.APPROVE: approve}.items()
        if names
    ]
    if not grants and (target is not None or arguments):
        raise click.UsageError("--target and --argument need --run, --read or --approve.")
    if bool(file) == bool(grants or rights):
        raise click.UsageError("Give either --file, or some of --run, --read, --approve, --right.")
    role = (
        read_toml(file, RoleDefinition) if file else RoleDefinition(grants, [*map(Right, rights)])
    )
    if role == RoleDefinition():
        raise InvalidRequestError(f"{file} holds no grants and no rights. Nothing was changed.")
    saved = await client.save_role(name, role.grants, role.rights)
    if as_json:
        print_json(saved)
    else:
        say(printable(f"Saved the role {name}."))
        for grant in saved.grants:
            say(printable(f"  {_summary(grant)}"))
        if saved.rights:
            say(f"  rights: {', '.join(saved.rights)}")
    for doubt in await likely_typos(client, saved):
        notice(f"Warning: {doubt}")


@command.command()
@click.argument("name")
@connected
async def remove(client: AsyncClient, name: str) -> None:
    """Remove a role that nobody holds."""
    await client.remove_role(name)
    notice(f"Removed the role {name}.")


def _summary(grant: Grant) -> str:
    narrowed = "" if grant.arguments is None else ", with patterns"
    return f"{','.join(grant.actions)} {','.join(grant.capabilities)} on {grant.target}{narrowed}"
