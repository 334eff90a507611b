"""What only a store in parts does."""

import asyncio
import time

import pytest
from sqlalchemy import select

from consortium.errors import ConflictError, InvalidRequestError
from consortium.protocol.limits import MIB
from consortium.server.artifacts import parts
from consortium.server.artifacts.service import derive_id
from consortium.server.moved import MovedError
from consortium.server.store import schema
from tests.processes import async_wait_until
from tests.server.artifacts.conftest import (
    IN_PARTS,
    IN_S3,
    SHARED,
    content_of,
    hold_puts,
    objects_of,
    stored,
)

ID = derive_id("one")


async def owners(node):
    rows = await node.database.rows(select(schema.parts.c.owner))
    return {row.owner for row in rows} - {"installation"}


@IN_PARTS
async def test_deletion_and_cuts_free_rows_and_objects(node):
    record = await stored(node, ID, bytes(9 * MIB))
    assert len(await objects_of(node)) == 2
    await node.store.reopen(ID, 5)

    async def one_is_left():
        return len(await objects_of(node)) == 1

    await async_wait_until(one_is_left)
    await node.artifacts.delete(record)
    assert (await objects_of(node), await owners(node)) == (set(), set())


@IN_PARTS
async def test_a_sync_in_flight_when_it_is_let_go_leaves_only_an_orphan(installation, node):
    growing = node.artifacts.create(ID, "name", "owner", None)
    growing.append(b"abc")
    await growing.sync(3)
    held = hold_puts(node)
    growing.append(b"stale")
    syncing = asyncio.create_task(growing.sync(8))
    await held.done.wait()
    held.release.set()
    node.artifacts.let_go(growing)
    with pytest.raises(MovedError):
        await syncing
    await node.database.writer.synced()
    other = await installation.node()
    taken = await other.artifacts.reopen(await other.artifacts.get(ID), None)
    await taken.write(b"fresh")
    await taken.close(complete=True)
    assert len(await objects_of(other)) == 3
    await other.store.sweep(time.time() - 3600, ())
    assert len(await objects_of(other)) == 3
    await other.store.sweep(time.time() + 60, ())
    assert len(await objects_of(other)) == 2
    assert await content_of(other, ID) == b"abcfresh"


@SHARED
async def test_a_late_deletion_spares_the_id_made_again_elsewhere(installation, node):
    record = await stored(node, ID, b"old")
    node.artifacts.unlist(ID)
    await node.database.writer.synced()
    await stored(await installation.node(), ID, b"new!")
    await node.artifacts.forget(record)
    assert await content_of(node, ID) == b"new!"


@IN_PARTS
async def test_a_sweep_takes_only_what_this_installation_made(installation, node):
    stranger = await installation.another().node()
    await stored(stranger, ID, b"theirs")
    await stored(node, ID, b"half deleted")
    node.artifacts.unlist(ID)
    await node.database.writer.synced()
    folder = node.store.parts.folder
    foreign = {f"{folder}/notes.txt", f"{folder}/{ID}"}
    for key in foreign:
        await node.store.parts.bucket.put(key, b"x")
    await node.store.sweep(time.time() + 60, ())
    assert (await objects_of(node), await owners(node)) == (foreign, set())
    assert await content_of(stranger, ID) == b"theirs"


@IN_PARTS
async def test_a_lost_object_is_damage_and_ends_what_can_be_reopened(node):
    record = await stored(node, ID, bytes(9 * MIB))
    await node.store.parts.bucket.try_delete([max(await objects_of(node))])
    with pytest.raises(ConflictError, match="damaged"):
        await content_of(node, ID)
    assert (await node.artifacts.reopen(record, None)).record.size == 8 * MIB


@IN_S3
async def test_an_object_that_waited_long_for_its_row_is_written_again(node, monkeypatch):
    bucket, puts = node.store.parts.bucket, []
    put = bucket.try_put

    async def counted(key, data):
        monkeypatch.setattr(parts, "_STALE_SECONDS", 60 if puts else -1)
        puts.append(key)
        await put(key, data)

    bucket.try_put = counted
    await stored(node, ID, b"abc")
    assert puts == [*await objects_of(node)] * 2


@IN_PARTS
async def test_a_file_is_imported_in_place_of_what_the_id_held(node, tmp_path):
    await stored(node, ID, bytes(10 * MIB))
    (tmp_path / "file").write_bytes(content := bytes(range(256)) * 35_000)
    await node.store.parts.import_file(ID, tmp_path / "file")
    assert await node.store.read(ID, 0, 10 * MIB) == content


@IN_PARTS
async def test_a_node_that_is_given_another_place_does_not_start(installation, node):
    await stored(node, ID, b"abc")
    installation.url += "-mistyped"
    with pytest.raises(ConflictError, match="the same --artifacts"):
        await installation.node()


@pytest.mark.parametrize("installation", ["files-postgres"], indirect=True)
async def test_a_shared_database_needs_shared_artifacts(installation):
    with pytest.raises(InvalidRequestError, match="Add --artifacts"):
        await installation.node()


@pytest.mark.parametrize("installation", ["folder-postgres"], indirect=True)
async def test_writers_wait_while_the_mount_is_gone(node, tmp_path, caplog):
    (tmp_path / "mount").rename(tmp_path / "away")
    storing = asyncio.create_task(stored(node, ID, b"abc"))
    await async_wait_until(lambda: "wait until their store is back" in caplog.text)
    (tmp_path / "away").rename(tmp_path / "mount")
    await storing
    assert await content_of(node, ID) == b"abc"
