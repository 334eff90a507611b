"""`consortium whoami`."""

import click

from consortium.cli.connect import connected
from consortium.cli.tables import field_lines
from consortium.client import AsyncClient
from consortium.support.command_line import json_option, print_json, say


@click.command("whoami")
@json_option
@connected
async def command(client: AsyncClient, as_json: bool) -> None:
    """Show the profile's server, user and role. `roles show ROLE` says what that allows."""
    info = await client.server_info()
    fields = {
        "user": info.user,
        "role": info.role,
        "server": client.profile.url,
        "version": info.version,
    }
    if as_json:
        print_json(fields)
    else:
        say("\n".join(field_lines(fields)))
