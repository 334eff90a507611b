"""`consortium server`."""

import asyncio
import logging
import signal
import sys
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from consortium.errors import ConsortiumError, InvalidRequestError, UnreachableError
from consortium.local.options import (
    ADDRESS,
    agent_listen_option,
    capabilities_option,
    data_option,
    listen_option,
)
from consortium.server.logs import set_up_server_log
from consortium.server.settings import CONFIGURATION_FILE, ServerSettings, read_configuration
from consortium.support import eventloop
from consortium.support.command_line import FOLDER
from consortium.support.futures import abandon
from consortium.support.system.memory import share_heap_between_threads
from consortium.support.system.open_files import raise_descriptor_limit

if TYPE_CHECKING:
    from consortium.server.app import Server

_FILE = click.Path(path_type=Path)
_SPARE_DESCRIPTORS = 256
_REJOIN_SECONDS = 1.0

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
@click.option(
    "--artifacts", metavar="URL", help="Keep artifacts at a file:// or s3:// URL, not in --data."
)
@click.option(
    "--database",
    metavar="URL",
    help="A postgresql:// URL, which makes this server one node of a cluster.",
)
@click.option(
    "--bus", metavar="URL", help="The cluster's nats:// URL. Without it, nodes are slower."
)
@click.option("--name", help="The node's name in the cluster. Default: HOST:PORT.")
@click.option(
    "--api-cert",
    type=_FILE,
    metavar="FILE",
    help="Your own PEM certificate chain for the API. It is read again when it changes.",
)
@click.option("--api-key", type=_FILE, metavar="FILE", help="The key of --api-cert.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    show_default=True,
    help="How the log on stderr is written.",
)
def command(data: Path, **flags: Any) -> None:
    """Run the server in the foreground, until Ctrl-C or SIGTERM. SIGHUP reloads capabilities.

    Every option but --data can also be set in the folder's server.toml. A flag wins.
    """
    options = flags | _from_file(data, click.get_current_context())
    own = options.pop("api_cert"), options.pop("api_key")
    if any(own) and not all(own):
        raise click.UsageError("Give --api-cert and --api-key together.")
    set_up_server_log(options.pop("log_format"))
    settings = ServerSettings(data, api_certificate=own if all(own) else None, **options)
    share_heap_between_threads()
    eventloop.run(_serve(settings))


def _from_file(data: Path, ctx: click.Context) -> dict[str, Any]:
    """The options that server.toml sets and no flag does. Its paths start from its own folder."""
    configuration, found = read_configuration(data), {}
    for option in ctx.command.params:
        key = option.opts[0].removeprefix("--").replace("-", "_")
        if (value := getattr(configuration, key, None)) is None or option.name is None:
            continue
        if option.type in (FOLDER, _FILE):
            paths = [each and data / each for each in (value if option.multiple else [value])]
            value = paths if option.multiple else paths[0]
        try:
            value = option.type_cast_value(ctx, value)
        except click.BadParameter as error:
            place = data / CONFIGURATION_FILE
            raise InvalidRequestError(f"{place}, at {key}: {error.message}") from None
        if ctx.get_parameter_source(option.name) is ParameterSource.DEFAULT:
            found[option.name] = value
    return found


async def _serve(settings: ServerSettings) -> None:
    stopping, hung_up = asyncio.Event(), asyncio.Event()
    eventloop.on_stop_signal(stopping.set)
    if sys.platform != "win32":
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, hung_up.set)
    descriptors = raise_descriptor_limit()
    serving = asyncio.create_task(_keep_serving(settings, hung_up, descriptors))
    serving.add_done_callback(lambda _: stopping.set())
    await stopping.wait()
    if serving.cancel():
        log.info("Stopping.")
    with suppress(asyncio.CancelledError):
        await serving


async def _keep_serving(
    settings: ServerSettings, hung_up: asyncio.Event, descriptors: int | None
) -> None:
    # Imported after the signal handlers are in place, since it is most of the start-up.
    from consortium.server.app import Server

    was_up, ours = False, asyncio.all_tasks()
    while True:
        # What a fenced node left running, such as a capability's own tasks, must not go on.
        abandon(*eventloop.tasks_since(ours))
        try:
            async with Server(settings) as server:
                if not was_up:
                    eventloop.collect_seldom()
                    log.info("The administrator's profile is %s.", server.profile_path)
                    _check_descriptors(descriptors, len(server.resources.roster.by_id))
                was_up = True
                server.tasks.dispatcher.chore(_reload_at(hung_up, server))
                await server.until_fenced()
                log.warning("The cluster has fenced this node off. It joins again as a new one.")
        except UnreachableError as error:
            if not was_up:
                raise
            log.warning("%s Trying again.", error)
            await asyncio.sleep(_REJOIN_SECONDS)


def _check_descriptors(descriptors: int | None, agents: int) -> None:
    if descriptors and descriptors < agents + _SPARE_DESCRIPTORS:
        log.warning(
            "The limit of %d open files is too low for %d agents. Raise the hard limit: "
            "`ulimit -Hn`, or LimitNOFILE under systemd.",
            descriptors,
            agents,
        )


async def _reload_at(hung_up: asyncio.Event, server: "Server") -> None:
    from consortium.server.access.audit import SERVER
    from consortium.server.reloading import reload_capabilities

    while await hung_up.wait():
        hung_up.clear()
        try:
            await reload_capabilities(server.resources, SERVER)
        except ConsortiumError as error:
            log.error("The capabilities stay as they were: %s", error)
