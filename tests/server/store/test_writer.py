"""The writer keeps the same promises on both databases."""

import asyncio

import pytest
from sqlalchemy import func, select
from sqlalchemy.dialects import sqlite

from consortium.errors import ConflictError
from consortium.protocol.states import TaskState
from consortium.server.store import schema, statements
from consortium.server.store.writer import Statement
from tests.server.store.notes import ADD, NOTES, REMOVE, RETITLE, note, stored


async def test_what_gathers_shares_one_commit_which_is_announced_first(database):
    writer, heard = database.writer, []
    writer.on_commit = heard.append
    writer.after_commit(lambda: heard.append("callback"))
    writer.write(REMOVE, {"id": -1})
    await writer.commit(*map(note, range(500)))
    await writer.synced()
    assert heard == [{ADD, REMOVE}, "callback"]
    assert (ADD.table, await stored(database)) == ("notes", list(range(500)))


async def test_order_and_replacement_within_a_commit(database):
    writer, calls = database.writer, []
    writer.write(REMOVE, {"id": 1})
    writer.write(*note(1))
    writer.write(*note(2), replaces="slot")
    writer.write(*note(3), replaces="slot")
    writer.after_commit(lambda: 1 / 0)
    writer.after_commit(lambda: calls.append("next"))
    await writer.synced()
    assert (await stored(database), calls) == ([3], ["next"])


async def test_an_offer_is_stored_whole_or_not_at_all_and_fails_alone(database):
    writer = database.writer
    writer.write(*note(1))
    offers = [note(2)], [note(3), note(1)], [note(4)], [note(5), note(5)], [note(2**64)], []
    verdicts = await asyncio.gather(*(writer.commit(*o) for o in offers), return_exceptions=True)
    refused = [isinstance(each, ConflictError) for each in verdicts]
    assert refused == [False, True, False, True, True, False]
    assert (await stored(database), writer.failing) == ([1, 2, 4], False)


async def test_a_written_row_that_can_never_be_stored_holds_up_no_other(database, caplog):
    for number in (1, 2**64, 1, 2):
        database.writer.write(*note(number))
    await database.writer.synced()
    assert await stored(database) == [1, 2]
    assert caplog.text.count("A change to notes can never be stored") == 2


@pytest.mark.parametrize("title", ["a\0b", "\0", "a\udc80b", "'; --\\ %s $1 :x\n", "é😀", ""])
async def test_odd_text_is_stored(database, title):
    for number in range(3):
        database.writer.write(*note(number, title=title))
    await database.writer.synced()
    expected = title.replace("\udc80", "\ufffd")
    if database.shared:
        expected = expected.replace("\0", "\ufffd")
    assert await database.rows(select(NOTES.c.title)) == [(expected,)] * 3
    if "\udc80" not in title:
        assert len(await database.rows(select(NOTES).where(NOTES.c.title == title))) == 3


async def test_values_come_back_as_they_went(database):
    body = bytes(range(256)) * 20_000
    await database.writer.commit(note(2**63 - 1, body, TaskState.FAILED), note(-5, None), note(0))
    await database.writer.commit(
        (RETITLE, {"where": 0}), (statements.SAVE_PROBE, {"id": 1, "at": 0.1 + 0.2})
    )
    assert await database.rows(select(NOTES).order_by(NOTES.c.id)) == [
        (-5, None, None),
        (0, b"", "fixed"),
        (2**63 - 1, body, "failed"),
    ]
    assert await database.rows(select(schema.probes.c.at)) == [(0.1 + 0.2,)]
    ((total,),) = await database.rows(select(func.sum(NOTES.c.id)).where(NOTES.c.id < 1))
    assert (total, type(total)) == (-5, int)
    assert await database.size() > 0


async def test_text_sorts_byte_by_byte(database):
    titles = ["a", "B", "_", "a-b", "ab", "~", "é"]
    await database.writer.commit(*(note(n, title=each) for n, each in enumerate(titles)))
    rows = await database.rows(select(NOTES.c.title).order_by(NOTES.c.title))
    assert [row.title for row in rows] == sorted(titles)


async def test_a_read_sees_one_snapshot(database):
    loop, count = asyncio.get_running_loop(), select(func.count()).select_from(NOTES)

    def read(connection):
        before = connection.scalar(count)
        asyncio.run_coroutine_threadsafe(database.writer.commit(note(1)), loop).result()
        return before, connection.scalar(count)

    assert await database.read(read) == (0, 0)
    assert await stored(database) == [1]


async def test_a_transaction_that_raises_leaves_nothing(database):
    def work(connection):
        connection.execute(NOTES.insert().values(id=1))
        raise KeyError

    with pytest.raises(KeyError):
        await database.writer.transact(work)
    assert await stored(database) == []


async def test_a_shared_value_counts_its_versions(database):
    for value in (b"a", None, b"c"):
        database.writer.write(statements.SAVE_SHARED, {"name": "x", "value": value})
    await database.writer.synced()
    assert await database.rows(select(schema.shared)) == [("x", 3, b"c")]


async def test_every_statement_runs(database):
    samples = {str: "{}", bytes: b"x", int: 1, float: 1.5, bool: True}
    every = [each for each in vars(statements).values() if isinstance(each, Statement)]
    for statement in every:
        binds = statement.clause.compile(dialect=sqlite.dialect()).bind_names.items()
        row = {name: samples[bind.type.python_type] for bind, name in binds if bind.required}
        await database.writer.commit((statement, row))
    assert len(every) > 30
