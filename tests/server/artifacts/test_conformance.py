"""What every artifact store must do."""

import asyncio
import random
import time

import pytest
from blake3 import blake3

from consortium.errors import ConflictError, NotFoundError
from consortium.protocol.limits import KIB, MIB
from consortium.server.artifacts.downloads import DownloadArea
from consortium.server.artifacts.service import derive_id
from consortium.server.moved import MovedError
from tests.server.artifacts.conftest import content_of, stored

ID = derive_id("one")
CONTENT = random.Random(1).randbytes(21 * MIB + 17)


async def test_what_is_stored_is_read_whole_and_by_range_on_another_node(installation, node):
    record = await stored(node, ID, CONTENT)
    await stored(node, derive_id("empty"), b"")
    assert record.digest == blake3(CONTENT).hexdigest()
    other = await installation.node()
    assert await content_of(other, ID) == CONTENT
    assert await content_of(other, derive_id("empty")) == b""
    for offset, size in [(0, 1), (8 * MIB - 1, 2), (5, 13 * MIB), (21 * MIB, MIB), (22 * MIB, 1)]:
        assert await other.artifacts.read(ID, offset, size) == CONTENT[offset : offset + size]
    path = await DownloadArea(other.data / "downloads", other.store).export(record, "a", "b")
    assert (other.data / "downloads" / path).read_bytes() == CONTENT
    assert not list(node.data.glob("scratch/*"))


async def test_any_mix_of_appends_syncs_reads_and_cuts_acts_as_a_file_does(node):
    chance, store, model = random.Random(2), node.store, b""
    store.create(ID)
    syncing = asyncio.create_task(store.sync(ID))
    for _ in range(150):
        step = chance.choices(["append", "sync", "read", "cut", "create"], [10, 5, 8, 1, 0.4])[0]
        if step == "append":
            data = chance.randbytes(chance.choice([0, 1, 100, 300 * KIB]))
            store.append(ID, len(model), data)
            model += data
        elif step == "read":
            offset, size = chance.randint(0, len(model)), chance.choice([1, 5000, 256 * KIB, MIB])
            assert await store.read(ID, offset, size) == model[offset : offset + size]
        elif step == "sync":
            await syncing
            syncing = asyncio.create_task(store.sync(ID))
            await asyncio.sleep(0)
        else:
            await syncing
            await store.sync(ID)
            model = model[: chance.randint(0, len(model)) if step == "cut" else 0]
            if step == "cut":
                assert await store.reopen(ID, len(model)) == len(model)
            else:
                store.create(ID)
    await syncing
    assert await store.read(ID, 0, len(model) + 1) == model


@pytest.mark.parametrize(("size", "kept"), [(None, 9), (0, 0), (3, 3), (4, 4), (50, 9)])
async def test_another_node_goes_on_from_a_checkpoint(installation, node, size, kept):
    growing = node.artifacts.create(ID, "name", "owner", None)
    for piece in (b"abc", b"def", b"ghi"):
        growing.append(piece)
        await growing.sync(growing.record.size)
    await node.database.writer.synced()
    node.artifacts.let_go(growing)
    other = await installation.node()
    taken = await other.artifacts.reopen(await other.artifacts.get(ID), size)
    await taken.write(b"XYZ")
    await taken.close(complete=True)
    await other.database.writer.synced()
    expected = b"abcdefghi"[:kept] + b"XYZ"
    assert await content_of(node, ID) == expected
    assert taken.record.digest == blake3(expected).hexdigest()
    assert other.artifacts.space.used == len(expected)


async def test_an_id_that_is_made_again_has_none_of_its_old_bytes(node):
    record = await stored(node, ID, CONTENT[: 3 * MIB])
    await node.artifacts.read(ID, MIB, MIB)
    await node.artifacts.delete(record)
    with pytest.raises(NotFoundError):
        await node.artifacts.get(ID)
    for content in (CONTENT[7 : 4 * MIB], b"short"):
        await stored(node, ID, content)
        assert await content_of(node, ID) == content
    assert await node.store.reopen(ID, None) == len(b"short")


async def test_a_follower_gets_every_byte_while_it_grows(node):
    growing = node.artifacts.create(ID, "name", "owner", None)
    following = asyncio.create_task(content_of(node, ID))
    for start in range(0, len(CONTENT), 700 * KIB):
        await growing.write(CONTENT[start : start + 700 * KIB])
        await asyncio.sleep(0)
    await growing.close(complete=True)
    assert await following == CONTENT


async def test_one_that_is_let_go_turns_away_its_writers_and_readers(node):
    growing = node.artifacts.create(ID, "name", "owner", None)
    growing.append(b"abc")
    waiting = [asyncio.create_task(each) for each in (content_of(node, ID), growing.sync(3))]
    await asyncio.sleep(0)
    node.artifacts.let_go(growing)
    for each in (*waiting, growing.write(b"d"), growing.sync(0), growing.close(complete=False)):
        with pytest.raises(MovedError):
            await each
    await node.database.writer.synced()
    record = await node.artifacts.get(ID)
    assert (record.size, record.digest, node.artifacts.space.used) == (0, None, 0)
    assert not node.artifacts.growing
    assert not list(node.data.glob("scratch/*"))


async def test_missing_bytes_are_an_error_and_never_a_short_copy(node):
    record = await stored(node, ID, b"abcdef")
    await node.store.reopen(ID, 2)
    with pytest.raises(ConflictError, match="damaged"):
        await content_of(node, ID)
    with pytest.raises(ConflictError, match="damaged"):
        await DownloadArea(node.data / "downloads", node.store).export(record, "a", "b")


async def test_a_sweep_leaves_what_has_a_row(node):
    await stored(node, ID, b"abc")
    await node.store.sweep(time.time() + 60, ())
    assert await content_of(node, ID) == b"abc"
