"""Chooses where artifacts and spills are kept, from `--artifacts` and the kind of database."""

from pathlib import Path
from urllib.parse import urlsplit

from consortium.errors import InvalidRequestError
from consortium.server.artifacts.buckets import Bucket, FolderBucket
from consortium.server.artifacts.files import FileStore
from consortium.server.artifacts.location import (
    ARTIFACTS_FOLDER,
    folder_at,
    record_bucket,
    record_folder,
)
from consortium.server.artifacts.objects import ObjectStore
from consortium.server.artifacts.parts import Parts
from consortium.server.artifacts.shared_spills import SharedSpills
from consortium.server.artifacts.spills import Spills
from consortium.server.artifacts.store import ArtifactStore
from consortium.server.settings import SPILL_FOLDER
from consortium.server.store.database import Database

SCRATCH_FOLDER = "scratch"


def open_stores(
    url: str | None, data: Path, reserve: int, database: Database
) -> tuple[ArtifactStore, Spills]:
    """Neither can be used before the store's `load`."""
    if url is None and database.shared:
        raise InvalidRequestError(
            "Nodes that share a database must share their artifacts too. "
            "Add --artifacts s3://BUCKET/PREFIX, or file:///A/FOLDER that every node mounts."
        )
    if url is None or (_scheme(url) == "file" and not database.shared):
        elsewhere = None if url is None else folder_at(url)
        files = FileStore(elsewhere or data / ARTIFACTS_FOLDER, reserve, database)
        record_folder(data, elsewhere)
        return files, Spills(data / SPILL_FOLDER)
    parts = Parts(database, open_bucket(url))
    objects = ObjectStore(parts, data / SCRATCH_FOLDER, reserve, lambda: record_bucket(data, url))
    if database.shared:
        return objects, SharedSpills(data / SPILL_FOLDER, parts)
    return objects, Spills(data / SPILL_FOLDER)


def open_bucket(url: str) -> Bucket:
    if _scheme(url) == "file":
        return FolderBucket(folder_at(url))
    try:
        from consortium.server.artifacts.s3 import S3Bucket
    except ModuleNotFoundError as error:
        raise InvalidRequestError(
            f"Artifacts in S3 need the package {error.name}. Install consortium[cluster]."
        ) from None
    return S3Bucket(url)


def _scheme(url: str) -> str:
    try:
        scheme = urlsplit(url).scheme
    except ValueError:
        scheme = ""
    if scheme not in ("file", "s3"):
        raise InvalidRequestError("--artifacts must be file:///A/FOLDER or s3://BUCKET/PREFIX.")
    return scheme
