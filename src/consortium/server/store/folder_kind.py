"""Whether a data folder is a single server's or a node's, so that neither starts as the other."""

from pathlib import Path

from sqlalchemy import Connection, select

from consortium.errors import ConflictError
from consortium.server.store.schema import shared
from consortium.support.files import write_private

CLUSTER_FILE = "in-a-cluster"
MOVING = "moving"
"""The row of `shared` that stands for as long as a move into the database is unfinished."""


def in_cluster(folder: Path) -> bool:
    return (folder / CLUSTER_FILE).exists()


def mark_in_cluster(folder: Path) -> None:
    if folder.is_dir() and not in_cluster(folder):
        write_private(folder / CLUSTER_FILE, b"This server's record is in PostgreSQL.\n")


def is_half_moved(connection: Connection) -> bool:
    return bool(connection.scalar(select(shared.c.name).where(shared.c.name == MOVING)))


def refuse_other_kind(file: Path, *, clustered: bool) -> None:
    """`file` is where the folder's SQLite database is, or would be."""
    folder = file.parent
    if in_cluster(folder) and not clustered:
        raise ConflictError(
            f"{folder} belongs to a cluster, whose record is in PostgreSQL. "
            "Start it with the cluster's --database and --artifacts."
        )
    if clustered and file.exists() and not in_cluster(folder):
        raise ConflictError(
            f"{folder} holds a single server's database, which --database would leave behind. "
            "Run `consortium move` first."
        )
