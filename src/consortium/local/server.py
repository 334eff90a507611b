"""`consortium server`."""

import asyncio
import logging
from pathlib import Path

import click

from consortium.local.options import (
    ADDRESS,
    agent_listen_option,
    capabilities_option,
    listen_option,
)
from consortium.server.settings import ServerSettings
from consortium.support import eventloop
from consortium.support.addresses import Address
from consortium.support.command_line import FOLDER, set_up_logging
from consortium.support.folders import default_server_folder

log = logging.getLogger("consortium.server")


@click.command("server")
@click.option(
    "--data",
    type=FOLDER,
    default=default_server_folder,
    help="The server's folder. Default: consortium/server in the user's data folder.",
)
@listen_option
@agent_listen_option
@click.option(
    "--advertise",
    type=ADDRESS,
    multiple=True,
    help="Where invites tell agents to dial, if not --agent-listen. Repeatable.",
)
@capabilities_option
@click.option("--artifacts", metavar="URL", help="Keep artifacts at a file:// URL, not in --data.")
def command(
    data: Path,
    listen: Address,
    agent_listen: Address,
    advertise: tuple[Address, ...],
    capability_folders: tuple[Path, ...],
    artifacts: str | None,
) -> None:
    """Run the server in the foreground, until Ctrl-C or SIGTERM."""
    set_up_logging()
    settings = ServerSettings(data, listen, agent_listen, advertise, capability_folders, artifacts)
    eventloop.run(_serve(settings))


async def _serve(settings: ServerSettings) -> None:
    stopping = asyncio.Event()
    eventloop.on_stop_signal(stopping.set)
    # Imported after the handler is in place, since it is most of the start-up.
    from consortium.server.app import Server

    async with Server(settings) as server:
        log.info("The administrator's profile is %s.", server.profile_path)
        await stopping.wait()
        log.info("Stopping.")
