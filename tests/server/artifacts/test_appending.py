"""A slow disk holds up its own writer, and no one else."""

import asyncio
import errno
import random
import threading

import pytest
from blake3 import blake3

from consortium.errors import ConsortiumError, LimitError
from consortium.protocol.limits import KIB
from consortium.protocol.records import Output
from consortium.server.artifacts.appending import Appender, WritePace
from consortium.server.artifacts.files import FileStore
from consortium.server.artifacts.service import derive_id
from consortium.server.tasks.run import TaskRun
from tests.processes import PATIENCE, async_wait_until
from tests.server.artifacts.conftest import content_of
from tests.stage import Stage, ended, forever

ID = derive_id("one")
CHUNK = random.Random(1).randbytes(100 * KIB)
ON_FILES = pytest.mark.parametrize("installation", ["files"], indirect=True)


def hold_appends(node, failing_from=None):
    """Each append waits for the event. On the loop it would wait in vain."""
    release, append = threading.Event(), node.store.append

    def held(artifact_id, offset, data):
        assert release.wait(PATIENCE)
        if failing_from is not None and offset >= failing_from:
            raise OSError(errno.ENOSPC, "No space left on device")
        append(artifact_id, offset, data)

    node.store.append = held
    return release


@ON_FILES
async def test_what_follows_a_held_write_keeps_its_place_even_if_the_writer_leaves(node):
    release, whole = hold_appends(node), CHUNK + b"small" + CHUNK
    growing = node.artifacts.create(ID, "name", "owner", None)
    leaving = asyncio.create_task(growing.write(CHUNK))
    await asyncio.sleep(0)
    leaving.cancel()
    growing.append(b"small")
    growing.append(CHUNK)
    waiting = [
        asyncio.create_task(node.artifacts.read(ID, 0, len(whole))),
        asyncio.create_task(growing.sync(len(CHUNK))),
        asyncio.create_task(growing.close(complete=True)),
    ]
    await node.database.writer.synced()
    assert (growing.taken, growing.record.size) == (len(whole), 0)
    assert not any(each.done() for each in waiting)
    release.set()
    assert await asyncio.gather(*waiting) == [whole, None, None]
    assert growing.record.digest == blake3(whole).hexdigest()
    assert await content_of(node, ID) == whole


@ON_FILES
async def test_a_write_that_fails_in_its_thread_leaves_the_start_and_never_passes_for_whole(node):
    release = hold_appends(node, failing_from=len(CHUNK))
    growing = node.artifacts.create(ID, "name", "owner", None)
    growing.append(CHUNK)
    growing.append(CHUNK)
    checkpoint = asyncio.create_task(growing.sync(growing.taken))
    release.set()
    for refused in (growing.write(b"more"), checkpoint, growing.write(b"")):
        with pytest.raises(LimitError, match="'name': No space left"):
            await refused
    with pytest.raises(ConsortiumError, match="not safely stored"):
        await growing.close(complete=True)
    record = growing.record
    assert (record.complete, record.digest) == (False, blake3(CHUNK).hexdigest())
    assert node.artifacts.space.used == record.size == len(CHUNK)
    assert await node.artifacts.read(ID, 0, 2 * len(CHUNK)) == CHUNK


@pytest.mark.parametrize(
    ("seconds", "chunk", "on_the_loop"),
    [
        ([], CHUNK, False),
        ([], b"small", True),
        ([0.001] * 4, CHUNK, True),
        ([0.001] * 4 + [0.01] + [0.001] * 3, CHUNK, False),
    ],
    ids=["untried", "a small chunk", "quick", "lately slow"],
)
async def test_only_a_store_that_has_been_quick_is_written_from_the_loop(
    seconds, chunk, on_the_loop
):
    pace, threads, done = WritePace(), [], asyncio.Event()
    for each in seconds:
        pace.note(each)
    appender = Appender(
        pace, lambda _: threads.append(threading.get_ident()), lambda _: done.set(), pytest.fail
    )
    appender.add(chunk)
    await done.wait()
    assert (threads == [threading.get_ident()]) is on_the_loop


async def test_a_task_keeps_the_output_from_before_a_write_that_failed(monkeypatch):
    monkeypatch.setattr(WritePace, "slow", True)

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async def execute(capability):
        await capability.write_output(CHUNK * 3)
        await capability.write_output(b"why", "stderr")
        monkeypatch.setattr(FileStore, "append", full)
        await capability.write_output(CHUNK)

    async with Stage() as stage:
        task = await stage.play(execute, ends="errored")
        assert "No space left" in task.message
        output = [each async for update in stage.client.watch(task.id) for each in update.output]
        assert output == [Output("stdout", CHUNK * 3), Output("stderr", b"why")]


async def test_a_cancelled_task_keeps_its_last_words_behind_a_slow_write(monkeypatch):
    monkeypatch.setattr(WritePace, "slow", True)
    looks, release, sent = [], threading.Event(), asyncio.Event()
    append, halt = FileStore.append, TaskRun._halt

    def held(*arguments):
        assert release.wait(PATIENCE)
        append(*arguments)

    def look(run, taken):
        halt(run, taken)
        looks.append(taken)

    async def host(task):
        await task.send(payload=CHUNK * 2)
        await task.send(payload=b"last words")
        sent.set()
        await forever(task)

    async def execute(capability):
        await capability.write_output(CHUNK)
        while True:
            await capability.write_output((await capability.recv_from_agent()).payload.data)

    monkeypatch.setattr(FileStore, "append", held)
    monkeypatch.setattr(TaskRun, "_halt", look)
    async with Stage() as stage:
        task = await stage.start(execute, host)
        await sent.wait()
        await stage.client.cancel(task.id)
        await async_wait_until(lambda: looks)
        release.set()
        (artifact,) = ended(await stage.client.wait(task.id), "cancelled").artifacts
        assert await stage.content(artifact) == CHUNK * 3 + b"last words"
