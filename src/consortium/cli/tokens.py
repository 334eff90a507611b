"""`consortium tokens`."""

from functools import partial
from pathlib import Path

import click

from consortium.cli.connect import connected
from consortium.cli.new_profile import ttl_option, url_option, write_profile
from consortium.cli.options import profile_option
from consortium.cli.paging import after_option, limit_option, up_to
from consortium.cli.tables import local_time, print_list
from consortium.client import AsyncClient
from consortium.support.command_line import json_option, notice, print_json, say
from consortium.support.display import printable


@click.group("tokens")
@profile_option
def command() -> None:
    """List, create and revoke the tokens that users sign in with."""


@command.command("list")
@click.argument("user", required=False)
@limit_option()
@after_option("ID")
@json_option
@connected
async def list_tokens(
    client: AsyncClient, user: str | None, limit: int, after: str | None, as_json: bool
) -> None:
    """List your own tokens; or, as an admin, everyone's or those of USER."""
    print_list(
        await up_to(limit, partial(client.list_tokens, user, after=after), "id"),
        as_json,
        ("ID", "USER", "FOR", "CREATED", "EXPIRES"),
        lambda t: (
            t.id,
            t.user,
            "browser" if t.browser else "api",
            local_time(t.created_at),
            local_time(t.expires_at) or "never",
        ),
        if_empty="No tokens.",
    )


@command.command()
@click.argument("user")
@click.option(
    "--profile-out",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Write it into a new profile, and do not print it.",
)
@ttl_option
@url_option
@json_option
@connected
async def create(
    client: AsyncClient,
    user: str,
    profile_out: Path | None,
    ttl: float,
    url: str | None,
    as_json: bool,
) -> None:
    """Print a further token for USER. It is shown this once."""
    issue = partial(client.create_token, user, ttl=ttl)
    if profile_out:
        issued = await write_profile(profile_out, client.profile, url, issue)
        if as_json:
            print_json({"id": issued.id, "user": issued.user, "expires_at": issued.expires_at})
    elif url:
        raise click.UsageError("--url needs --profile-out.")
    elif as_json:
        print_json(await issue())
    else:
        say(printable((await issue()).token))


@command.command()
@click.argument("token_id", metavar="ID")
@connected
async def revoke(client: AsyncClient, token_id: str) -> None:
    """Revoke a token, and end whatever is open under it."""
    await client.revoke_token(token_id)
    notice(f"Revoked the token {token_id}.")
