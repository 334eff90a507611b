"""`consortium users`."""

from collections.abc import Sequence
from pathlib import Path

import click

from consortium.cli.connect import connected
from consortium.cli.new_profile import ttl_option, url_option, write_profile
from consortium.cli.options import profile_option
from consortium.cli.tables import local_time, print_list
from consortium.client import AsyncClient
from consortium.protocol.access import User
from consortium.support.command_line import json_option, notice, print_json


@click.group("users")
@profile_option
def command() -> None:
    """Add, list and remove users, and change their roles."""


@command.command()
@click.argument("name")
@click.option("--role", required=True, help="viewer, operator, admin, or one of your own.")
@click.option(
    "--profile-out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    required=True,
    help="Where to write their profile. It must not exist.",
)
@ttl_option
@url_option
@json_option
@connected
async def add(
    client: AsyncClient,
    name: str,
    role: str,
    profile_out: Path,
    ttl: float,
    url: str | None,
    as_json: bool,
) -> None:
    """Add a user, and write the profile that they sign in with."""
    issued = await write_profile(
        profile_out, client.profile, url, lambda: client.add_user(name, role, ttl=ttl)
    )
    if as_json:
        print_json({"name": name, "role": role, "expires_at": issued.expires_at})


@command.command("list")
@json_option
@connected
async def list_users(client: AsyncClient, as_json: bool) -> None:
    """List the users and their roles."""
    _print(await client.list_users(), as_json)


@command.command("role")
@click.argument("name")
@click.argument("role")
@json_option
@connected
async def set_role(client: AsyncClient, name: str, role: str, as_json: bool) -> None:
    """Give a user another role. It applies from their next call."""
    _print([await client.set_user_role(name, role)], as_json)


@command.command()
@click.argument("name")
@connected
async def remove(client: AsyncClient, name: str) -> None:
    """Remove a user, revoke their tokens, and cancel their tasks that have not started."""
    await client.remove_user(name)
    notice(f"Removed {name}.")


def _print(users: Sequence[User], as_json: bool) -> None:
    print_list(
        users,
        as_json,
        ("NAME", "ROLE", "ADDED"),
        lambda user: (user.name, user.role, local_time(user.created_at)),
        if_empty="No users.",
    )
