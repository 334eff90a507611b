"""Copies a server's data to one file while it runs, and makes a data folder from such a file.

The order keeps the parts consistent. Spills come before the database's snapshot, since a later one
could start past its task's checkpoint. Artifacts come after it, since they only grow.
"""

import os
import re
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from consortium.errors import ConflictError, ConsortiumError, InvalidRequestError, NotFoundError
from consortium.server.artifacts.files import ARTIFACT_ID
from consortium.server.artifacts.local_io import synced_file
from consortium.server.artifacts.location import (
    ARTIFACTS_FOLDER,
    folder_at,
    record_folder,
    recorded_folder,
)
from consortium.server.settings import CONFIGURATION_FILE, KEYS_FOLDER, SPILL_FOLDER
from consortium.server.store.archive import ArchiveWriter, read_archive
from consortium.server.store.database import DATABASE_FILE
from consortium.server.store.folder_kind import in_cluster
from consortium.server.store.migrating import refuse_newer_schema
from consortium.server.store.sqlite import open_read_only
from consortium.support.files import explained, lock_folder, make_private_folder, sync_folder
from consortium.support.ids import ID_PATTERN
from consortium.support.profile import ADMIN_PROFILE

_MEMBER = re.compile(
    "|".join(map(re.escape, (DATABASE_FILE, CONFIGURATION_FILE, ADMIN_PROFILE)))
    + rf"|{KEYS_FOLDER}(/\w[\w. -]*)+|({ARTIFACTS_FOLDER}|{SPILL_FOLDER})/{ID_PATTERN}"
)
_NOT_DATA = {"lock", "lost+found"}


@dataclass
class Summary:
    artifacts: int = 0
    lost: list[str] = field(default_factory=list)
    """Artifacts that the server lists, but whose files are missing or too short."""


def back_up(data: Path, target: Path) -> Summary:
    if in_cluster(data):
        raise ConflictError(
            f"{data} belongs to a cluster, whose data is not in it. Back up the database with "
            f"pg_dump, then the artifacts' bucket, and keep a copy of {data / KEYS_FOLDER}."
        )
    if not (data / DATABASE_FILE).is_file():
        raise NotFoundError(f"{data} holds no server's data. Name its folder with --data.")
    if os.path.lexists(target):
        raise ConflictError(f"{target} already exists. Choose another name.")
    with explained(f"back up {data} to {target}"), ExitStack() as stack:
        staging = _staging(stack, target.parent)
        staged = staging / "backup"
        with synced_file(staged, "xb") as file:
            try:
                summary = _write(data, staging / DATABASE_FILE, file)
            except sqlite3.Error as error:
                raise ConsortiumError(f"Cannot copy {data / DATABASE_FILE}: {error}.") from None
        staged.replace(target)
        sync_folder(target.parent)
    return summary


def _write(data: Path, snapshot: Path, file: BinaryIO) -> Summary:
    with closing(open_read_only(data / DATABASE_FILE)) as live:
        (schema,) = live.execute("SELECT version_num FROM alembic_version").fetchone()
        refuse_newer_schema(schema, data / DATABASE_FILE)
        artifacts = recorded_folder(data)
        archive = ArchiveWriter(file, schema)
        _add_named(archive, data, (data / SPILL_FOLDER).glob("*"))
        live.execute("VACUUM INTO ?", [str(snapshot)])
        _add_named(archive, data, (data / KEYS_FOLDER).rglob("*"))
        _add_named(archive, data, [data / CONFIGURATION_FILE, data / ADMIN_PROFILE])
        with closing(sqlite3.connect(snapshot)) as copy, copy:
            summary = _add_artifacts(archive, artifacts, live, copy)
    _add(archive, DATABASE_FILE, snapshot)
    archive.finish()
    return summary


def _add_named(archive: ArchiveWriter, data: Path, paths: Iterable[Path]) -> None:
    for path in paths:
        if _MEMBER.fullmatch(name := path.relative_to(data).as_posix()) and path.is_file():
            _add(archive, name, path)


def _add_artifacts(
    archive: ArchiveWriter, folder: Path, live: sqlite3.Connection, copy: sqlite3.Connection
) -> Summary:
    summary = Summary()
    query = """SELECT a.id, a.size, t.id IS NULL OR t.finished_at IS NOT NULL
               FROM artifacts a LEFT JOIN tasks t ON t.id = a.task_id"""
    for artifact_id, size, settled in copy.execute(query):
        found = _add(archive, f"{ARTIFACTS_FOLDER}/{artifact_id}", folder / artifact_id)
        if found is not None and found >= size:
            summary.artifacts += 1
        elif live.execute("SELECT 1 FROM artifacts WHERE id = ?", [artifact_id]).fetchall():
            summary.lost.append(artifact_id)
        elif settled:
            # Deleted since the snapshot. An unfinished task must find that it has lost one.
            copy.execute("DELETE FROM artifacts WHERE id = ?", [artifact_id])
    return summary


def _add(archive: ArchiveWriter, name: str, path: Path) -> int | None:
    """Add the file as long as it is now, and return that size; or None if it is gone."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        archive.add(name, file, size)
        return size
    return None


def restore(source: Path, data: Path, artifacts_url: str | None = None) -> None:
    """The file is checked from end to end before anything is made."""
    elsewhere = folder_at(artifacts_url) if artifacts_url else None

    def check(name: str, _: object) -> None:
        if not _MEMBER.fullmatch(name):
            raise InvalidRequestError(f"{source} is damaged: no backup holds {name!r:.120}.")

    def unpack(name: str, content: Iterator[bytes]) -> None:
        check(name, content)
        folder, _, leaf = name.rpartition("/")
        parent = artifacts if folder == ARTIFACTS_FOLDER else staging / folder
        parent.mkdir(0o700, parents=True, exist_ok=True)
        with synced_file(parent / leaf, "xb") as file:
            file.writelines(content)

    with explained(f"restore {source} to {data}"), ExitStack() as stack:
        _refuse_used(data, elsewhere)
        refuse_newer_schema(read_archive(source, check).schema, source)
        stack.enter_context(lock_folder(data, "server"))
        _refuse_used(data, elsewhere)
        staging = _staging(stack, data)
        artifacts = staging / ARTIFACTS_FOLDER
        if elsewhere:
            make_private_folder(elsewhere)
            artifacts = _staging(stack, elsewhere)
        read_archive(source, unpack)
        if elsewhere:
            _move_up(artifacts)
        _move_up(staging)
        record_folder(data, elsewhere)


def _refuse_used(data: Path, elsewhere: Path | None) -> None:
    if data.exists() and any(path.name not in _NOT_DATA for path in data.iterdir()):
        raise ConflictError(
            f"{data} already holds data, and a server may be using it. Restore to an empty folder."
        )
    if elsewhere and any(ARTIFACT_ID.fullmatch(path.name) for path in elsewhere.glob("*")):
        raise ConflictError(f"{elsewhere} already holds artifacts. Choose another --artifacts.")


def _move_up(staging: Path) -> None:
    with os.scandir(staging) as entries:
        for path in map(Path, entries):
            if path.is_dir():
                sync_folder(path)
            path.rename(staging.parent / path.name)
    sync_folder(staging.parent)


def _staging(stack: ExitStack, folder: Path) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder, prefix=".partial-")))
