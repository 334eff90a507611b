"""`consortium users`."""

import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import click

from consortium.cli.connect import connected, run_connected
from consortium.cli.new_profile import ttl_option, url_option, write_profile
from consortium.cli.options import profile_option
from consortium.cli.paging import after_option, limit_option, up_to
from consortium.cli.tables import local_time, print_list
from consortium.client import AsyncClient
from consortium.protocol.access import Right, User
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
@click.option("--role", help="Only those with this role.")
@limit_option()
@after_option("NAME")
@json_option
@connected
async def list_users(
    client: AsyncClient, role: str | None, limit: int, after: str | None, as_json: bool
) -> None:
    """List the users and their roles."""
    _print(await up_to(limit, partial(client.list_users, role, after=after), "name"), as_json)


@command.command("role")
@click.argument("name")
@click.argument("role")
@json_option
@connected
async def set_role(client: AsyncClient, name: str, role: str, as_json: bool) -> None:
    """Give a user another role. It applies from their next call."""
    _print([await client.set_user_role(name, role)], as_json)


@command.command()
@click.argument("name", required=False)
@click.option("--remove", is_flag=True, help="Leave the user with no password.")
@profile_option
def password(name: str | None, remove: bool) -> None:
    """Set the password for the web console: your own, or as an admin anyone's.

    It is asked for on a terminal, and otherwise read from stdin. Anyone but an admin gives their
    current password first.
    """

    async def is_admin(client: AsyncClient) -> tuple[str, bool]:
        me = await client.server_info()
        roles = {role.name: role for role in await client.list_roles()}
        return name or me.user, Right.ADMINISTER in roles[me.role].rights

    # Asked between two connections, since Ctrl-C does not reach a prompt inside a running loop.
    user, admin = run_connected(is_admin)
    current = None if admin else _ask("Current password", twice=False)
    new = None if remove else _ask(f"New password for {user}", twice=True)
    run_connected(lambda client: client.set_password(user, new, current=current))
    notice(f"{'Removed' if remove else 'Set'} the password of {user}.")


def _ask(prompt: str, *, twice: bool) -> str:
    if sys.stdin.isatty():
        return str(click.prompt(prompt, hide_input=True, confirmation_prompt=twice, err=True))
    return sys.stdin.readline().removeprefix("\ufeff").rstrip("\r\n")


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
