"""`consortium cp`."""

import re
import sys

import click

from consortium.cli.connect import connected
from consortium.cli.copying import Copy, Remote
from consortium.cli.meter import terminal_meter
from consortium.cli.options import queue_for_option, timeout_option
from consortium.cli.watch import Watch
from consortium.client import AsyncClient, EventType
from consortium.support.command_line import (
    FAILED,
    INTERRUPTED,
    complete_file,
    json_option,
    notice,
    print_json,
    report_error,
)

# On Windows, one letter before the colon is a drive.
_REMOTE = re.compile(r"([^/\\:]{2,}):(.*)" if sys.platform == "win32" else r"([^/:]+):(.*)", re.S)


@click.command("cp")
@click.argument(
    "sources", nargs=-1, required=True, metavar="SOURCE...", shell_complete=complete_file
)
@click.argument("destination", shell_complete=complete_file)
@click.option("-r", "--recursive", is_flag=True, help="Copy folders, with all that they hold.")
@click.option("-p", is_flag=True, expose_value=False, help="No effect: modes and times are kept.")
@click.option(
    "--parallel",
    type=click.IntRange(1, 1000),
    metavar="N",
    help="The most hosts at a time. Default: 64 for an upload, 8 for a download.",
)
@timeout_option
@queue_for_option
@json_option
@connected
async def command(
    client: AsyncClient,
    sources: tuple[str, ...],
    destination: str,
    recursive: bool,
    parallel: int | None,
    timeout: float | None,
    queue_for: float,
    as_json: bool,
) -> int:
    """Copy files to or from agents, keeping their modes and times.

    \b
      consortium cp app.conf web1:/etc/app/
      consortium cp -r site role=web:/srv
      consortium cp 'web*:/var/log/*.log' logs    lands in logs/AGENT/

    One side is TARGET:PATH and the other is local. Write a local name that holds a colon as
    ./NAME. A copy that fails leaves its destination as it was.
    """
    if "" in (*sources, destination):
        raise click.UsageError("A path is empty.")
    remote_sources = [remote for source in sources if (remote := _remote(source))]
    remote_destination = _remote(destination)
    if len(remote_sources) != (0 if remote_destination else len(sources)):
        raise click.UsageError("Either every SOURCE or the DESTINATION must be TARGET:PATH.")
    async with Watch(client, needs_us=True) as watch:
        with terminal_meter() as meter:
            copy = Copy(client, watch, meter, recursive, parallel, timeout, queue_for)
            if remote_destination:
                from consortium.cli.cp_upload import upload

                await upload(copy, sources, remote_destination)
            else:
                from consortium.cli.cp_download import download

                await download(copy, remote_sources, destination)
    _report(copy, as_json)
    return INTERRUPTED if watch.interrupted else FAILED if copy.failures else 0


def _remote(word: str) -> Remote | None:
    parts = _REMOTE.fullmatch(word)
    return Remote(parts[1], parts[2] or ".") if parts else None


def _report(copy: Copy, as_json: bool) -> None:
    for warning in copy.warnings:
        notice(f"Warning: {warning}")
    for task in copy.ended:
        if as_json:
            print_json(task)
        for event in task.events:
            if event.type is EventType.WARNING:
                notice(f"Warning: {task.agent}: {event.message}")
    for agent, reason in sorted(copy.failures):
        report_error(f"{agent}: {reason}")
