"""`consortium backup`."""

from pathlib import Path

import click

from consortium.errors import ConsortiumError
from consortium.local.options import data_option
from consortium.server.backup import back_up
from consortium.support.command_line import notice
from consortium.support.display import format_size


@click.command("backup")
@data_option
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
def command(data: Path, file: Path) -> None:
    """Copy the server's data to a new FILE. The server may be running.

    FILE holds the server's keys and the administrator's token: keep it as safe as the server.
    """
    summary = back_up(data, file)
    notice(f"Wrote {file}: {format_size(file.stat().st_size)}, {summary.artifacts} artifact(s).")
    if lost := summary.lost:
        raise ConsortiumError(
            f"The backup lacks {len(lost)} artifact(s) whose files are missing or too short on "
            f"the server, such as {lost[0]}. Put the files back, or delete those artifacts."
        )
