"""`consortium console`."""

import sys

import click

from consortium.cli.connect import connected
from consortium.cli.tables import local_time
from consortium.client import AsyncClient
from consortium.support.command_line import json_option, notice, print_json, say
from consortium.support.display import printable


@click.command("console")
@json_option
@connected
async def command(client: AsyncClient, as_json: bool) -> None:
    """Print a link that signs a browser in to the web console as you, once."""
    link = await client.create_sign_in_link()
    if as_json:
        print_json(link)
        return
    say(printable(link.url))
    if sys.stdout.isatty():
        notice(f"It works once, until {local_time(link.expires_at)}.")
