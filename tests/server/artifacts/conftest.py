import asyncio
import itertools
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from consortium.protocol.limits import GIB
from consortium.server.artifacts import buckets
from consortium.server.artifacts.opening import open_stores
from consortium.server.artifacts.service import Artifacts
from consortium.server.store.database import Database


class Installation:
    """Opens nodes: on one data folder for SQLite, and on a folder each for PostgreSQL."""

    def __init__(self, folder, stack, url, database_url):
        self.folder, self.url, self.database_url = folder, url, database_url
        self._stack = stack
        self._numbers = itertools.count()

    async def node(self):
        data = self.folder / (f"node-{next(self._numbers)}" if self.database_url else "data")
        data.mkdir(parents=True, exist_ok=True)
        database = Database(data, self.database_url)
        self._stack.push_async_callback(database.close)
        store, spills = open_stores(self.url, data, 0, database)
        artifacts = Artifacts(database, store, 10 * GIB)
        await artifacts.load()
        return SimpleNamespace(
            data=data, database=database, store=store, spills=spills, artifacts=artifacts
        )

    def another(self):
        """One with a database of its own, that keeps artifacts in the same place."""
        return Installation(self.folder / "another", self._stack, self.url, None)


KINDS = ["files", "s3-sqlite", "s3-postgres", "folder-postgres"]
IN_PARTS = pytest.mark.parametrize("installation", KINDS[1:], indirect=True)
SHARED = pytest.mark.parametrize("installation", KINDS[2:], indirect=True)
IN_S3 = pytest.mark.parametrize("installation", ["s3-sqlite"], indirect=True)


@pytest.fixture(autouse=True)
def _refusals_count_at_once(monkeypatch):
    monkeypatch.setattr(buckets, "_DOUBT_SECONDS", 0.05)


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture(params=KINDS)
def installation(request, tmp_path, stack):
    place, _, database = request.param.partition("-")
    url = (tmp_path / "mount").as_uri() if place == "folder" else None
    url = request.getfixturevalue("bucket_url") if place == "s3" else url
    database_url = request.getfixturevalue("database_url") if database == "postgres" else None
    return Installation(tmp_path, stack, url, database_url)


@pytest.fixture
async def node(installation):
    return await installation.node()


async def stored(node, artifact_id, content):
    growing = node.artifacts.create(artifact_id, "name", "owner", None)
    for start in range(0, len(content), 1 << 20):
        await growing.write(content[start : start + (1 << 20)])
    await growing.close(complete=True)
    await node.database.writer.synced()
    node.artifacts.retire(growing)
    return growing.record


async def content_of(node, artifact_id):
    return b"".join([chunk async for chunk in node.artifacts.chunks(artifact_id)])


async def objects_of(node):
    parts = node.store.parts
    keys = {key async for page in parts.bucket.pages(parts.folder) for key in page}
    return keys - {f"{parts.folder}/installation"}


def hold_puts(node):
    """Each write to the bucket is done, and then waits for `release` to be answered."""
    bucket = node.store.parts.bucket
    held, put = SimpleNamespace(done=asyncio.Event(), release=asyncio.Event()), bucket.try_put

    async def slow(key, data):
        await put(key, data)
        held.done.set()
        await held.release.wait()

    bucket.try_put = slow
    return held
