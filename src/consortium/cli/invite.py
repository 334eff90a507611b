"""`consortium invite`."""

import sys

import click

from consortium.cli.connect import connected
from consortium.cli.options import PAIR
from consortium.cli.tables import local_time
from consortium.client import AsyncClient
from consortium.support.command_line import DURATION, json_option, notice, print_json, say
from consortium.support.display import printable


@click.command("invite")
@click.option("--label", "labels", type=PAIR, multiple=True, help="A label for the new agent.")
@click.option("--uses", type=click.IntRange(min=1), default=1, help="How many hosts may use it.")
@click.option("--ttl", type=DURATION, default="1h", show_default=True, help="How long it is valid.")
@click.option("--replace", metavar="NAME", help="Let the new agent take this agent's place.")
@json_option
@connected
async def command(
    client: AsyncClient,
    labels: tuple[tuple[str, str], ...],
    uses: int,
    ttl: float,
    replace: str | None,
    as_json: bool,
) -> None:
    """Print a token that lets a host enrol. Keep it secret until it is used."""
    invite = await client.create_invite(labels=dict(labels), uses=uses, ttl=ttl, replace=replace)
    if as_json:
        print_json(invite)
        return
    say(printable(invite.token))
    if sys.stdout.isatty():
        until = local_time(invite.expires_at)
        notice(f"Invite {invite.id} is valid until {until}. On the host, run:")
        notice("  consortium-agent enroll TOKEN && consortium-agent start")
