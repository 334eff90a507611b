"""The options that the commands of the server's machine share."""

import click

from consortium.server.settings import DEFAULT_AGENT_LISTEN, DEFAULT_LISTEN
from consortium.support.addresses import parse_address
from consortium.support.command_line import FOLDER, Parsed
from consortium.support.folders import default_server_folder

ADDRESS = Parsed("host:port", parse_address)

data_option = click.option(
    "--data",
    type=FOLDER,
    default=default_server_folder,
    help="The server's folder. Default: consortium/server in the user's data folder.",
)
listen_option = click.option(
    "--listen",
    type=ADDRESS,
    default=str(DEFAULT_LISTEN),
    show_default=True,
    help="Where operators reach the API. Port 0 picks a free one.",
)
agent_listen_option = click.option(
    "--agent-listen",
    type=ADDRESS,
    default=str(DEFAULT_AGENT_LISTEN),
    show_default=True,
    help="Where agents connect.",
)
capabilities_option = click.option(
    "--capabilities",
    "capability_folders",
    type=FOLDER,
    multiple=True,
    help="A folder of your own capabilities. Repeatable.",
)
