"""What only a database across a network can do to the writer: fence it, vanish, or go silent."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from sqlalchemy import delete, insert, select, update

from consortium.errors import UnreachableError
from consortium.server.access import audit
from consortium.server.store import pipeline, schema, statements, writer
from consortium.server.store.database import Database
from tests.processes import async_wait_until
from tests.proxy import Proxy
from tests.server.store.notes import NOTES, REMOVE, RETITLE, note, stored


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(writer, "RETRY_SECONDS", 0.05)
    monkeypatch.setattr(writer, "_CLOSE_SECONDS", 0.2)


@pytest.fixture
def url(database_url):
    return database_url


@pytest.fixture
def proxy(postgres):
    with Proxy(postgres.address) as proxy:
        yield proxy


@asynccontextmanager
async def serving(folder, url):
    node = Database(folder, url)
    row = {"token": node.token, "name": "", "version": "", "api_address": "", "started_at": 0}
    added = insert(schema.nodes).values(row).returning(schema.nodes.c.id)
    node.id, node.fenced = await node.writer.transact(lambda each: each.scalar(added)), []
    node.writer.serve_as(node.id, lambda: node.fenced.append(True))
    try:
        # Whatever the tests send is then prepared, so the next thing to go out is a commit.
        await node.writer.commit(note(0), (REMOVE, {"id": 0}), audit.entry("a", "first"))
        yield node
    finally:
        await node.close()


@pytest.fixture
async def node(database, tmp_path, postgres, proxy, url):
    """Behind the proxy, while `database` looks on directly."""
    async with serving(tmp_path, url.replace(postgres.address, proxy.address)) as node:
        yield node


def fence(database):
    return database.writer.transact(lambda each: each.execute(delete(schema.nodes)))


async def until_stored(database, numbers):
    async def done():
        return await stored(database) == numbers

    await async_wait_until(done)


async def until_blocked(database):
    query = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    await async_wait_until(lambda: database.read(lambda it: it.exec_driver_sql(query).scalar()))


@pytest.mark.parametrize("learns_by", ["commit", "transact"])
async def test_a_fenced_node_stores_nothing_and_confirms_nothing(database, node, learns_by):
    await fence(database)
    confirmed = []

    def transact():
        return node.writer.transact(lambda each: each.execute(NOTES.insert().values(id=9)))

    if learns_by == "transact":
        with pytest.raises(UnreachableError, match="no longer part"):
            await transact()
    node.writer.write(*note(1))
    node.writer.after_commit(lambda: confirmed.append(1))
    for attempt in (node.writer.commit(note(2)), node.writer.commit(note(3)), transact()):
        with pytest.raises(UnreachableError, match="no longer part"):
            await attempt
    node.writer.after_commit(lambda: confirmed.append(2))
    assert (await stored(database), node.fenced, confirmed) == ([], [True], [])


async def test_fencing_waits_for_a_commit_that_has_begun(database, node):
    with database.engine.connect() as holder:
        holder.execute(NOTES.insert().values(id=1))
        commit = asyncio.create_task(node.writer.commit(note(1)))
        await until_blocked(database)
        fencing = asyncio.create_task(fence(database))
        waiting = "SELECT count(*) = 2 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        await async_wait_until(lambda: database.read(lambda c: c.exec_driver_sql(waiting).scalar()))
    await fencing
    assert await stored(database) == [1]
    await commit


async def test_a_commit_whose_reply_is_lost_counts_once(database, node, proxy):
    proxy.deaf = True
    doubted = asyncio.create_task(node.writer.commit(note(1), audit.entry("a", "second")))
    await until_stored(database, [1])
    proxy.go_down()
    await async_wait_until(lambda: node.writer.failing)
    node.writer.write(*note(2))
    with pytest.raises(UnreachableError, match="cannot reach its database"):
        await node.writer.commit(note(3))
    with pytest.raises(UnreachableError, match="cannot reach its database"):
        await node.writer.transact(lambda _: None)
    assert not doubted.done()
    proxy.deaf = proxy.refusing = False
    await doubted
    await node.writer.commit(note(4))
    assert await stored(database) == [1, 2, 4]
    assert len(await database.rows(select(schema.audit_pending))) == 2


async def test_a_node_fenced_in_doubt_does_not_call_a_stored_offer_refused(database, node, proxy):
    proxy.deaf, verdicts = True, []
    node.writer.offer([note(1)], verdicts.append)
    await until_stored(database, [1])
    await fence(database)
    proxy.deaf = False
    proxy.cut()
    await async_wait_until(lambda: node.fenced)
    assert verdicts == []


async def test_a_commit_that_half_arrives_is_sent_again(database, node, proxy, monkeypatch):
    """The first connection stays open at the server, and holds the node's row."""
    monkeypatch.setattr(pipeline, "SILENCE_SECONDS", 0.5)
    proxy.stall_at = proxy.forwarded + 1_000_000
    await node.writer.commit(*(note(number, bytes(100_000)) for number in range(30)))
    assert (proxy.stall_at, await stored(database)) == (None, list(range(30)))


async def test_a_deadlock_is_retried(database, node):
    await node.writer.commit(note(1), note(2))
    with database.engine.begin() as rival:
        rival.exec_driver_sql("SET deadlock_timeout = '1min'")
        rival.execute(update(NOTES).where(NOTES.c.id == 2).values(body=b"rival"))
        both = node.writer.commit((RETITLE, {"where": 1}), (RETITLE, {"where": 2}))
        commit = asyncio.create_task(both)
        await until_blocked(database)
        rival.execute(update(NOTES).where(NOTES.c.id == 1).values(body=b"rival"))
    await commit
    assert await database.rows(select(NOTES.c.body, NOTES.c.title)) == [(b"rival", "fixed")] * 2


@pytest.mark.parametrize("ending", ["stop", "kill"])
async def test_a_restart_of_the_server(database, tmp_path, url, postgres, ending):
    async with serving(tmp_path, url) as node:
        getattr(postgres, ending)()
        try:
            with pytest.raises(UnreachableError, match="cannot reach its database"):
                await node.writer.commit(note(1))
            node.writer.write(*note(2))
            synced = asyncio.create_task(node.writer.synced())
            read = asyncio.create_task(stored(node))
        finally:
            await asyncio.to_thread(postgres.start)
        await asyncio.gather(synced, read)
        await node.writer.commit(note(3))
        assert (await stored(database), node.writer.failing) == ([2, 3], False)


async def test_it_learns_that_the_database_is_back_with_nothing_to_write(node, proxy):
    proxy.go_down()
    with pytest.raises(UnreachableError):
        await node.writer.transact(lambda _: None)
    with pytest.raises(UnreachableError):
        await node.writer.commit(note(1))
    proxy.refusing = False
    await async_wait_until(lambda: not node.writer.failing)
    await node.writer.commit(note(1))


async def test_closing_does_not_wait_for_a_silent_server(node, proxy):
    await stored(node)
    proxy.freeze()
    node.writer.write(*note(1))
    read = asyncio.create_task(stored(node))
    await node.close()
    with pytest.raises(UnreachableError, match="stopping"):
        await read


async def test_callbacks_alone_need_no_round_trip(node, proxy):
    before = proxy.forwarded
    await node.writer.synced()
    assert proxy.forwarded == before


async def test_a_change_to_the_directory_is_announced_in_its_commit(database):
    await database.writer.commit(note(1))
    assert await database.rows(select(schema.shared)) == []
    await database.writer.commit((statements.SAVE_ROLE, {"name": "a", "definition": b""}))
    await database.writer.commit((statements.DELETE_TOKEN, {"where": "a"}))
    assert await database.rows(select(schema.shared)) == [("directory", 2, None)]


async def test_an_agent_is_stamped_by_any_change_but_a_launch(database):
    samples = {str: "x", bytes: b"x", int: 1, float: 1.5, bool: True}
    row = {column.name: samples[column.type.python_type] for column in schema.agents.c}
    stamps = []
    for statement in (statements.ADD_AGENT, statements.COUNT_LAUNCH, statements.SEE_AGENT):
        await database.writer.commit((statement, row | {"where": "x"}))
        stamps += await database.rows(select(schema.agents.c.changed))
    assert (1,) < stamps[0] == stamps[1] < stamps[2]
