import asyncio
from types import SimpleNamespace

from consortium.link.item_file import ItemFile
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import KIB
from consortium.protocol.messages import Form, Message
from consortium.server.artifacts.parts import SPILL
from consortium.server.settings import Limits
from consortium.server.store import statements
from consortium.server.store.disk import DiskGuard
from consortium.server.tasks.line import CapabilityLine
from consortium.support.ids import IdSource
from tests.processes import async_wait_until
from tests.server.artifacts.conftest import SHARED, hold_puts, objects_of

TASK = IdSource().next()


def item(seq):
    return Message(1, seq, True, "", b"", bytes([seq % 256]) * 60 * KIB, Form.WHOLE)


def new_line(node):
    resources = SimpleNamespace(spills=node.spills, limits=Limits(), disk=DiskGuard(node.data, 0))
    return CapabilityLine(resources, WindowPool(0), 1, TASK, replayable=True)


def read_enough_to_spill(line):
    while line.unacked_bytes < 600 * KIB:
        line.on_item(item(line.inbox.received + 1))
        line.take()
    line.take()


async def spill_more(line):
    before = line.inbox.acked
    read_enough_to_spill(line)
    await async_wait_until(lambda: line.inbox.acked > before)
    return line.inbox.acked


async def taken_up(node, read=0):
    await node.spills.fetch(TASK)
    line = new_line(node)
    line.restore(read, 0)
    return line


async def is_empty(node):
    return not await objects_of(node) and not list(node.spills.folder.iterdir())


async def test_what_was_acknowledged_is_read_again_wherever_the_task_goes(installation, node):
    line, other = new_line(node), await installation.node()
    for following in (other, node, other):
        acked = await spill_more(line)
        await line.let_go()
        assert not line.unacked
        line = await taken_up(following, 2)
        assert list(iter(line.take, None)) == [item(seq) for seq in range(3, acked + 1)]


@SHARED
async def test_nothing_is_acknowledged_or_kept_before_it_is_shared(installation, node):
    line = new_line(node)
    acked = await spill_more(line)
    held = hold_puts(node)
    read_enough_to_spill(line)
    await held.done.wait()
    assert line.inbox.acked == acked
    await line.let_go()
    assert not list(node.spills.folder.iterdir())
    assert (await taken_up(await installation.node())).inbox.received == acked


@SHARED
async def test_a_line_that_ends_while_it_spills_leaves_the_next_alone(installation, node):
    ended = new_line(node)
    await spill_more(ended)
    held = hold_puts(node)
    read_enough_to_spill(ended)
    await held.done.wait()
    ended.release()
    late = await taken_up(node)
    assert late.inbox.received == 0
    held.release.set()
    acked = await spill_more(late)
    assert (await taken_up(await installation.node())).inbox.received == acked


@SHARED
async def test_a_file_from_an_earlier_stay_is_not_believed(installation, node):
    await spill_more(new_line(node))
    other = await installation.node()
    (await taken_up(other)).release()
    await async_wait_until(lambda: is_empty(other))
    assert (await taken_up(node)).inbox.received == 0


@SHARED
async def test_a_checkpoint_drops_it_and_the_next_starts_afresh(installation, node):
    line = new_line(node)
    first = await spill_more(line)
    line.checkpointed(first)
    second = await spill_more(line)
    line = await taken_up(await installation.node(), first)
    assert (line.spill.first, line.spill.last) == (first + 1, second)


@SHARED
async def test_it_goes_on_from_before_a_lost_object(installation, node):
    line = new_line(node)
    first, _, _ = [await spill_more(line) for _ in range(3)]
    await node.store.parts.bucket.try_delete([sorted(await objects_of(node))[1]])
    line = await taken_up(await installation.node())
    assert len(list(iter(line.take, None))) == first
    second = await spill_more(line)
    assert (await taken_up(await installation.node())).inbox.received == second


@SHARED
async def test_a_line_that_never_spills_asks_nothing_of_the_database(node):
    database = node.database
    writer, database.writer, database.rows = database.writer, None, None
    line = new_line(node)
    line.restore(0, 0)
    line.on_item(item(1))
    line.take()
    line.checkpointed(1)
    line.release()
    database.writer = writer
    assert line.inbox.acked == 1


@SHARED
async def test_an_imported_spill_stays_while_its_task_needs_it(node, tmp_path):
    await asyncio.to_thread(ItemFile(tmp_path / "file").append, [item(1), item(2)])
    await node.store.parts.import_file(SPILL + TASK, tmp_path / "file")
    row = dict.fromkeys(("agent_id", "agent", "capability", "submitted_by"), "a")
    row |= dict.fromkeys(("key", "sealed_arguments", "approval", "started_at", "number", "launch"))
    row |= {"id": TASK, "created_at": 0, "request": b"", "state": "running", "job_id": None}
    await node.database.writer.commit((statements.ADD_TASK, row))
    await node.spills.sweep()
    line = await taken_up(node)
    assert list(iter(line.take, None)) == [item(1), item(2)]
    await line.let_go()
    end = {"state": "failed", "finished_at": 1, "summary": "", "result": b"", "late_from": None}
    await node.database.writer.commit((statements.END_TASK, {"where": TASK, **end}))
    await node.spills.sweep()
    assert await is_empty(node)
