"""`consortium restore`."""

import shlex
from pathlib import Path

import click

from consortium.local.options import data_option
from consortium.server.backup import restore
from consortium.support.command_line import notice


@click.command("restore")
@data_option
@click.option("--artifacts", metavar="URL", help="Put artifacts at a file:// URL, not in --data.")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def command(data: Path, artifacts: str | None, file: Path) -> None:
    """Make a server's folder from the backup FILE. The folder must be new or empty."""
    restore(file, data, artifacts)
    words = ["--data", str(data), *(["--artifacts", artifacts] if artifacts else [])]
    notice(f"Restored. Start it at its old address: consortium server {shlex.join(words)}")
