"""`consortium nodes`."""

import click

from consortium.cli.connect import connected
from consortium.cli.options import profile_option
from consortium.cli.tables import local_time, print_list
from consortium.client import AsyncClient
from consortium.errors import ConflictError
from consortium.protocol.records import Node
from consortium.support.command_line import DURATION, json_option, notice


@click.group("nodes")
@profile_option
def command() -> None:
    """List and drain the nodes of a cluster."""


@command.command("list")
@json_option
@connected
async def list_nodes(client: AsyncClient, as_json: bool) -> None:
    """List the nodes, oldest first."""
    print_list(
        await client.list_nodes(),
        as_json,
        ("NAME", "STATUS", "AGENTS", "API", "VERSION", "STARTED"),
        lambda n: (
            n.name,
            _status(n),
            str(n.agents),
            n.api_address,
            n.version,
            local_time(n.started_at),
        ),
        if_empty="This server is no node of a cluster.",
    )


@command.command()
@click.argument("name")
@click.option("--timeout", type=DURATION, help="Stop waiting after this long. The drain goes on.")
@connected
async def drain(client: AsyncClient, name: str, timeout: float | None) -> None:
    """Send a node's agents to the others, and wait until it can be stopped.

    An agent with a task that is not resumable, such as a shell, stays until that ends. The node
    takes agents again when it is restarted.
    """
    if left := (await client.drain_node(name, timeout=timeout)).agents:
        raise ConflictError(f"{left:,} agent(s) are still linked to {name}. The drain goes on.")
    notice(f"{name} has no agents left, and can be stopped.")


def _status(node: Node) -> str:
    return ", ".join(["leader"] * node.leader + ["draining"] * node.draining) or "serving"
