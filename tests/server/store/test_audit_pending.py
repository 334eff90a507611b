"""The audit log reads the same on both databases, and stays one chain with several writers."""

import asyncio
import json
import time

import pytest
from sqlalchemy import select

from consortium.errors import ConflictError
from consortium.protocol.audit import Verifier
from consortium.protocol.calls import ReadAudit
from consortium.server.access import audit
from consortium.server.access.audit_index import index_some
from consortium.server.access.audit_pending import chain_pending
from consortium.server.store import schema
from consortium.server.store.database import Database
from tests.server.store.notes import note


async def verified(database):
    verifier, lines = Verifier(), await audit.read_lines(database, ReadAudit(limit=10_000))
    for line in lines:
        verifier.feed(line)
    verifier.finish()
    return [json.loads(line) for line in lines]


async def test_records_are_chained_in_order_and_only_with_their_act(database):
    await database.writer.commit(note(1), *(audit.entry("a", "act", n=n) for n in range(1200)))
    with pytest.raises(ConflictError):
        await database.writer.commit(note(1), audit.entry("a", "refused"))
    await database.writer.commit(audit.entry("a", "act", n=1200, time="2001-01-01T00:00:00Z"))
    assert [record["n"] for record in await verified(database)] == list(range(1201))
    assert await database.rows(select(schema.audit_pending)) == []


async def test_several_nodes_make_one_chain(tmp_path, database_url):
    nodes = [Database(tmp_path, database_url) for _ in range(3)]

    async def work(node):
        for number in range(30):
            await node.writer.commit(audit.entry(node.token, "act", n=number))
            await chain_pending(node)

    await asyncio.gather(*map(work, nodes))
    records = await verified(nodes[0])
    for node in nodes:
        assert [each["n"] for each in records if each["actor"] == node.token] == list(range(30))
        await node.close()


async def test_odd_fields_stop_neither_the_chain_nor_a_search(database):
    odd = ["a\0b", "\\u0000", '"{,}%_', "😀", "".join(map(chr, range(0x4E00, 0x6000))), None, [1]]
    await database.writer.commit(*(audit.entry(it, "act", agent=it, task=it) for it in odd))
    assert [record["agent"] for record in await verified(database)] == odd
    await database.writer.transact(index_some)
    for field in ("actor", "agent", "task_id"):
        for value in odd[1:4]:
            (line,) = await audit.read_lines(database, ReadAudit(**{field: value}))
            assert json.loads(line)["agent"] == value
        assert await audit.read_lines(database, ReadAudit(**{field: "\0x"})) == []


async def test_pruning_leaves_a_chain_that_verifies_and_an_index_to_match(database):
    await database.writer.commit(*(audit.entry("a", "old") for _ in range(2100)))
    await chain_pending(database)
    await database.writer.transact(index_some)
    between = time.time()
    await database.writer.commit(audit.entry("a", "new"))
    await audit.prune(database, between)
    assert [record["action"] for record in await verified(database)] == ["new", "audit.pruned"]
    while await database.writer.transact(index_some):
        pass
    assert sorted(await database.rows(select(schema.audit_index.c.seq))) == [(2101,), (2102,)]
