"""`consortium move`."""

from pathlib import Path

import click

from consortium.local.options import data_option
from consortium.server.moving import move
from consortium.support.command_line import notice


@click.command("move")
@data_option
@click.option("--database", metavar="URL", required=True, help="An empty postgresql:// database.")
@click.option("--artifacts", metavar="URL", required=True, help="An s3:// or shared file:// URL.")
def command(data: Path, database: str, artifacts: str) -> None:
    """Move a stopped server's data to PostgreSQL and S3, for a cluster.

    The old data is only read. If the move fails or is interrupted, start the server as before,
    or run the move again.
    """
    move(data, database, artifacts, notice)
    notice(f"Moved. From now on, start {data} with the same --database and --artifacts.")
