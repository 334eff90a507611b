"""`consortium agents`."""

from collections.abc import Sequence
from functools import partial

import click

from consortium.cli.connect import connected
from consortium.cli.options import PAIR, profile_option
from consortium.cli.paging import after_option, limit_option, up_to
from consortium.cli.results import data_lines
from consortium.cli.suggestions import agent_names
from consortium.cli.tables import Coloured, ago, field_lines, label_list, local_time, print_list
from consortium.client import Agent, AsyncClient
from consortium.support.command_line import DURATION, json_option, notice, print_json, say


@click.group("agents")
@profile_option
def command() -> None:
    """List, label, wait for and revoke agents.

    A TARGET is a name, a glob, a comma list, or a label selector like role=web,env!=prod.
    """


@command.command("list")
@click.argument("target", required=False, shell_complete=agent_names)
@click.option("--online/--offline", default=None, help="Only those that are, or are not, linked.")
@limit_option()
@after_option("NAME")
@json_option
@connected
async def list_agents(
    client: AsyncClient,
    target: str | None,
    online: bool | None,
    limit: int,
    after: str | None,
    as_json: bool,
) -> None:
    """List all agents, or those that TARGET matches."""
    fetch = partial(client.list_agents, target, online=online, after=after)
    _print_agents(
        await up_to(limit, fetch, "name"), as_json, filtered=online is not None or bool(after)
    )


@command.command()
@click.argument("name", shell_complete=agent_names)
@json_option
@connected
async def show(client: AsyncClient, name: str, as_json: bool) -> None:
    """Show one agent, what its host allows, and its facts."""
    agent = await client.get_agent(name)
    if as_json:
        print_json(agent)
        return
    fields = {
        "name": agent.name,
        "id": agent.id,
        "status": _status(agent),
        "conflict": agent.conflict,
        "node": agent.node,
        "last seen": local_time(agent.last_seen),
        "enrolled": local_time(agent.enrolled_at),
        "certified until": local_time(agent.certified_until),
        "version": agent.version,
        "os": _os(agent),
        "privileged": "yes" if agent.is_admin else "no",
        "labels": label_list(agent.labels),
        "allows": ", ".join(agent.allowed),
    }
    facts = data_lines({"facts": agent.facts}) if agent.facts else []
    say("\n".join([*field_lines(fields), *facts]))


@command.command()
@click.argument("name", shell_complete=agent_names)
@click.argument("labels", type=PAIR, nargs=-1, metavar="[KEY=VALUE]...")
@click.option("--remove", metavar="KEY", multiple=True, help="Take a label off.")
@json_option
@connected
async def label(
    client: AsyncClient,
    name: str,
    labels: tuple[tuple[str, str], ...],
    remove: tuple[str, ...],
    as_json: bool,
) -> None:
    """Set or remove an agent's labels."""
    if not labels and not remove:
        raise click.UsageError("Give KEY=VALUE or --remove KEY.")
    _print_agents([await client.label_agent(name, dict(labels), remove=remove)], as_json)


@command.command()
@click.argument("target", shell_complete=agent_names)
@click.option("--timeout", type=DURATION, default="60s", show_default=True, help="When to give up.")
@json_option
@connected
async def wait(client: AsyncClient, target: str, timeout: float, as_json: bool) -> None:
    """Wait until TARGET matches, and all that it matches are online."""
    _print_agents(await client.wait_for_agents(target, timeout), as_json)


@command.command()
@click.argument("name", shell_complete=agent_names)
@connected
async def revoke(client: AsyncClient, name: str) -> None:
    """Shut an agent out for good. Its host needs a new invite to come back."""
    await client.revoke_agent(name)
    notice(f"Revoked {name}.")


def _print_agents(agents: Sequence[Agent], as_json: bool, *, filtered: bool = False) -> None:
    print_list(
        agents,
        as_json,
        ("NAME", "STATUS", "LAST SEEN", "OS", "VERSION", "LABELS"),
        lambda a: (a.name, _status(a), _last_seen(a), _os(a), a.version, label_list(a.labels)),
        if_empty="No such agents."
        if filtered
        else "No agents yet. `consortium invite` prints a token to enrol one.",
    )
    for agent in agents:
        if agent.conflict:
            notice(f"{agent.name}: {agent.conflict}")


def _status(agent: Agent) -> Coloured:
    status, colour = ("online", "green") if agent.online else ("offline", "red")
    if agent.paused:
        return Coloured(f"{status}, paused by its owner", "yellow" if agent.online else colour)
    return Coloured(status, colour)


def _last_seen(agent: Agent) -> str:
    if agent.online:
        return "now"
    return ago(agent.last_seen) if agent.last_seen else "never"


def _os(agent: Agent) -> str | None:
    """One that has never connected has not said."""
    return None if agent.os == "ANY" else agent.os
