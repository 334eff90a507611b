"""A table for the store's tests to write to."""

from sqlalchemy import Column, LargeBinary, MetaData, Table, bindparam, select

from consortium.server.store.schema import Integer, Text
from consortium.server.store.writer import Statement

NOTES = Table(
    "notes",
    MetaData(),
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("body", LargeBinary),
    Column("title", Text),
)
ADD = Statement(NOTES.insert().values({column.name: bindparam(column.name) for column in NOTES.c}))
REMOVE = Statement(NOTES.delete().where(NOTES.c.id == bindparam("id")))
RETITLE = Statement(NOTES.update().where(NOTES.c.id == bindparam("where")).values(title="fixed"))


def note(number, body=b"", title=None):
    return ADD, {"id": number, "body": body, "title": title}


async def stored(database):
    return [row.id for row in await database.rows(select(NOTES).order_by(NOTES.c.id))]
