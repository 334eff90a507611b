"""`consortium capabilities`."""

import shlex
from pathlib import Path

import click

from consortium.cli.connect import connected
from consortium.cli.options import profile_option
from consortium.cli.scaffold import write_scaffold
from consortium.cli.schema_help import write_help
from consortium.cli.suggestions import capability_names
from consortium.cli.tables import field_lines, print_list
from consortium.client import AsyncClient
from consortium.support.command_line import FOLDER, json_option, notice, print_json, say
from consortium.support.display import printable


@click.group("capabilities")
@profile_option
def command() -> None:
    """List or reload the server's capabilities, or start a new one."""


@command.command("list")
@json_option
@connected
async def list_capabilities(client: AsyncClient, as_json: bool) -> None:
    """List what the server can run, and the files that did not load."""
    print_list(
        await client.list_capabilities(),
        as_json,
        ("NAME", "ATT&CK", "DESCRIPTION"),
        lambda capability: (
            capability.name,
            ",".join(technique.id for technique in capability.mitre_attack_techniques),
            capability.description.strip().partition("\n")[0],
        ),
        if_empty="No capabilities.",
    )
    for problem in (await client.server_info()).problems:
        notice(f"Not loaded: {problem}")


@command.command()
@connected
async def reload(client: AsyncClient) -> int:
    """Have the server read its capability folders again. Exits 1 if a file did not load."""
    problems = await client.reload_capabilities()
    notice(f"Reloaded. The server has {len(await client.list_capabilities())} capabilities.")
    for problem in problems:
        notice(f"Not loaded: {problem}")
    return 1 if problems else 0


@command.command()
@click.argument("name", shell_complete=capability_names)
@json_option
@connected
async def show(client: AsyncClient, name: str, as_json: bool) -> None:
    """Show a capability and its arguments."""
    capability = await client.get_capability(name)
    if as_json:
        print_json(capability)
        return
    formatter = click.get_current_context().make_formatter()
    write_help(formatter, capability, "TARGET")
    fields = {
        "runs on": ", ".join(capability.supported_oses),
        "needs privilege": "yes" if capability.requires_admin else "no",
        "resumable": "yes" if capability.resumable else "no",
        "ATT&CK": "; ".join(f"{t.id} {t.name}" for t in capability.mitre_attack_techniques),
        "authors": ", ".join(capability.authors),
        "from": capability.origin,
    }
    say("\n".join([formatter.getvalue(), *field_lines(fields)]))


@command.command()
@click.argument("name")
@click.option("--folder", type=FOLDER, default=".", help="Where to write. Default: here.")
def new(name: str, folder: Path) -> None:
    """Write a working capability, its handler and a test. Nothing is overwritten."""
    capability, handler, test = write_scaffold(folder, name)
    for path in (capability, handler, test):
        say(f"Wrote {printable(str(path))}")
    folders = f"--capabilities {_word(capability.parent)} --handlers {_word(handler.parent)}"
    say(f"\nTest it:\n  pytest {_word(test)}")
    say(f"Start a server and an agent that have it:\n  consortium up {folders} --allow {name}")
    say(f"Run it, from another terminal:\n  consortium run local {name} upto=5")


def _word(path: Path) -> str:
    return printable(shlex.quote(str(path)))
