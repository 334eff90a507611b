"""`consortium ca`."""

import click

from consortium.cli.connect import connected
from consortium.cli.options import profile_option
from consortium.cli.tables import field_lines, local_time
from consortium.client import AsyncClient
from consortium.protocol.records import Authorities, CertificateAuthority
from consortium.support.command_line import json_option, notice, print_json, say
from consortium.support.display import printable


@click.group("ca")
@profile_option
def command() -> None:
    """Show or replace the certificate authority. No agent has to enrol again."""


@command.command()
@click.option("--pem", is_flag=True, help="Print the certificate alone, for a profile's ca file.")
@json_option
@connected
async def show(client: AsyncClient, pem: bool, as_json: bool) -> None:
    """Show the CA, and the agents that are still on the old one."""
    state = await client.get_ca()
    if pem:
        say("\n".join(map(printable, state.current.certificate.splitlines())))
    else:
        _print(state, as_json)


@command.command()
@json_option
@connected
async def rotate(client: AsyncClient, as_json: bool) -> None:
    """Make a new CA. Each agent moves to it as soon as it is online."""
    _print(await client.rotate_ca(), as_json)
    notice(
        "Back up the server's keys folder, and give each profile but admin.toml the output of "
        "`consortium ca show --pem` as its ca_pem or ca file. Then run `consortium ca retire`."
    )


@command.command()
@click.option("--force", is_flag=True, help="Even if agents depend on it. They must rejoin.")
@json_option
@connected
async def retire(client: AsyncClient, force: bool, as_json: bool) -> None:
    """End all trust in the old CA."""
    _print(await client.retire_ca(force=force), as_json)


def _print(state: Authorities, as_json: bool) -> None:
    if as_json:
        print_json(state)
        return
    fields = {
        "current": _describe(state.current),
        "old": _describe(state.old) if state.old else "none",
        "on the old CA": state.old and (", ".join(state.on_old) or "no agent"),
        "must rejoin": ", ".join(state.stranded),
    }
    say("\n".join(field_lines(fields)))


def _describe(ca: CertificateAuthority) -> str:
    return f"{ca.name}, until {local_time(ca.expires_at)}, SHA-256 {ca.fingerprint}"
