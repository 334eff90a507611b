"""`consortium up`."""

import asyncio
import logging
import os
import shlex
import tempfile
from collections.abc import Sequence
from pathlib import Path

import click

from consortium.agent.cli import warn_of_full_control
from consortium.agent.policy import POLICY_FILE, PolicyFile, write_policy
from consortium.agent.registry import HandlerRegistry
from consortium.errors import ConflictError, InvalidRequestError
from consortium.local.options import agent_listen_option, capabilities_option, listen_option
from consortium.server.settings import ServerSettings
from consortium.support import eventloop
from consortium.support.addresses import Address
from consortium.support.command_line import (
    FOLDER,
    allow_option,
    handlers_option,
    say,
    set_up_logging,
)
from consortium.support.display import printable
from consortium.support.folders import default_agent_folder, default_server_folder
from consortium.support.profile import PROFILE_VARIABLE


@click.command("up")
@click.option(
    "--data",
    type=FOLDER,
    help="Keep server/ and agent/ here. Default: consortium in the user's data folder.",
)
@allow_option
@capabilities_option
@handlers_option
@listen_option
@agent_listen_option
def command(
    data: Path | None,
    allow: list[str],
    capability_folders: tuple[Path, ...],
    handler_folders: tuple[Path, ...],
    listen: Address,
    agent_listen: Address,
) -> None:
    """Run a server and one agent on this machine, until Ctrl-C. Their data is kept."""
    set_up_logging(logging.WARNING)
    server_folder = data / "server" if data else default_server_folder()
    agent_folder = data / "agent" if data else default_agent_folder()
    settings = ServerSettings(
        server_folder, listen, agent_listen, capability_folders=capability_folders
    )
    eventloop.run(_serve(settings, agent_folder, allow, handler_folders))


async def _serve(
    settings: ServerSettings, agent_folder: Path, allow: list[str], handler_folders: Sequence[Path]
) -> None:
    stopping = asyncio.Event()
    eventloop.on_stop_signal(stopping.set)
    # Imported after the handler is in place, since it is most of the start-up.
    from consortium.local.pair import refuse_foreign_agent, running_pair

    refuse_foreign_agent(agent_folder, settings.data)
    handlers = HandlerRegistry.load(handler_folders)
    _extend_policy(agent_folder, allow)
    async with running_pair(settings, agent_folder, handlers) as pair:
        allowed = PolicyFile(agent_folder).allowed()
        link = await pair.client.create_sign_in_link()
        say(f"The server is at https://{pair.server.api_address}.")
        say(printable(f"The agent {pair.agent_name} is online, and allows {', '.join(allowed)}."))
        say(printable(f"Its policy is {agent_folder / POLICY_FILE}."))
        warn_of_full_control(agent_folder)
        say(f"\nThe web console, by a link that works once:\n  {link.url}")
        say("\nIn another terminal, try:")
        for line in _suggestions(pair.server.profile_path, pair.agent_name, allowed):
            say(f"  {printable(line)}")
        say("\nCtrl-C stops both.")
        if not stopping.is_set():
            eventloop.on_stop_signal(pair.agent.stop)
            await pair.agent_running


def _extend_policy(folder: Path, allow: list[str]) -> None:
    """Add to what the policy allows, but never write over its owner's edits."""
    path = folder / POLICY_FILE
    if not path.exists():
        write_policy(folder, allow)
        return
    policy = PolicyFile(folder)
    if problem := policy.problem():
        raise InvalidRequestError(problem)
    allowed = policy.allowed()
    if missing := [name for name in allow if name not in allowed]:
        with tempfile.TemporaryDirectory() as unedited:
            write_policy(Path(unedited), allowed)
            if Path(unedited, POLICY_FILE).read_bytes() != path.read_bytes():
                raise ConflictError(
                    f"{path} has been edited, so --allow leaves it alone. "
                    f"Run: consortium-agent allow {shlex.join([*missing, '--data', str(folder)])}"
                )
        write_policy(folder, [*allowed, *missing])


def _suggestions(profile: Path, agent: str, allowed: list[str]) -> list[str]:
    lines = [
        "consortium agents list",
        "consortium capabilities list",
        f"consortium run {agent} facts",
    ]
    if "exec" in allowed:
        lines.append(f"consortium exec {agent} -- uptime")
    if profile.parent != default_server_folder() or os.environ.get(PROFILE_VARIABLE):
        lines.insert(0, f"export {PROFILE_VARIABLE}={shlex.quote(str(profile.absolute()))}")
    return lines
