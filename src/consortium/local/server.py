"""`consortium server`."""

import asyncio
import logging
from pathlib import Path

import click

from consortium.local.options import (
    ADDRESS,
    agent_listen_option,
    artifacts_option,
    capabilities_option,
    data_option,
    listen_option,
)
from consortium.server.settings import ServerSettings
from consortium.support import eventloop
from consortium.support.addresses import Address
from consortium.support.command_line import set_up_logging

_FILE = click.Path(path_type=Path)

log = logging.getLogger("consortium.server")


@click.command("server")
@data_option
@listen_option
@agent_listen_option
@click.option(
    "--advertise",
    type=ADDRESS,
    multiple=True,
    help="Where invites tell agents to dial, if not --agent-listen. Repeatable.",
)
@capabilities_option
@artifacts_option
@click.option(
    "--api-cert",
    type=_FILE,
    metavar="FILE",
    help="Your own PEM certificate chain for the API. It is read again when it changes.",
)
@click.option("--api-key", type=_FILE, metavar="FILE", help="The key of --api-cert.")
def command(
    data: Path,
    listen: Address,
    agent_listen: Address,
    advertise: tuple[Address, ...],
    capability_folders: tuple[Path, ...],
    artifacts: str | None,
    api_cert: Path | None,
    api_key: Path | None,
) -> None:
    """Run the server in the foreground, until Ctrl-C or SIGTERM."""
    if (api_cert is None) != (api_key is None):
        raise click.UsageError("Give --api-cert and --api-key together.")
    own = (api_cert, api_key) if api_cert and api_key else None
    set_up_logging()
    settings = ServerSettings(
        data, listen, agent_listen, advertise, capability_folders, artifacts, api_certificate=own
    )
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
