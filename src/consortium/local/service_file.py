"""`consortium service-file`."""

from pathlib import Path

import click

from consortium.local.options import data_option
from consortium.support.command_line import say
from consortium.support.service_files import installed_program, service_file, service_options


@click.command("service-file")
@service_options
@data_option
def command(manager: str, user: str, data: Path) -> None:
    """Print a systemd unit or a launchd job for the server. It installs nothing.

    The server's other options go in the folder's server.toml.
    """
    words = [installed_program("consortium"), "server", "--data", data.absolute()]
    say(service_file(manager, "server", words, user).rstrip())
