"""`consortium invites`."""

from functools import partial

import click

from consortium.cli.connect import connected
from consortium.cli.options import profile_option
from consortium.cli.paging import after_option, limit_option, up_to
from consortium.cli.tables import label_list, local_time, print_list
from consortium.client import AsyncClient
from consortium.support.command_line import json_option, notice


@click.group("invites")
@profile_option
def command() -> None:
    """List and revoke invites. `consortium invite` makes one."""


@command.command("list")
@limit_option()
@after_option("ID")
@json_option
@connected
async def list_invites(client: AsyncClient, limit: int, after: str | None, as_json: bool) -> None:
    """List the invites that can still enrol a host."""
    print_list(
        await up_to(limit, partial(client.list_invites, after=after), "id"),
        as_json,
        ("ID", "MADE BY", "USES LEFT", "EXPIRES", "REPLACES", "LABELS"),
        lambda i: (
            i.id,
            i.created_by,
            str(i.uses_left),
            local_time(i.expires_at),
            i.replaces or "",
            label_list(i.labels),
        ),
        if_empty="No open invites.",
    )


@command.command()
@click.argument("invite_id", metavar="ID")
@connected
async def revoke(client: AsyncClient, invite_id: str) -> None:
    """Revoke an invite. The hosts that it has enrolled stay."""
    await client.revoke_invite(invite_id)
    notice(f"Revoked the invite {invite_id}.")
