import asyncio
import sqlite3
import stat
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import (
    create_engine,
    inspect,
)

from consortium.errors import ConflictError, ConsortiumError, LimitError
from consortium.server.store import schema
from consortium.server.store.migrating import SCHEMA_VERSION
from consortium.server.store.sqlite import open_engine
from tests.server.store.notes import note, stored


def describe(engine):
    with engine.connect() as connection:
        found, query = (
            inspect(connection),
            "SELECT name, sql FROM sqlite_master WHERE type = 'index'",
        )
        tables = {
            table: (
                [{**column, "type": str(column["type"])} for column in found.get_columns(table)],
                found.get_check_constraints(table),
                found.get_foreign_keys(table),
            )
            for table in found.get_table_names()
            if table != "alembic_version"
        }
        indexes = {row for row in connection.exec_driver_sql(query) if "alembic" not in row.name}
    engine.dispose()
    return tables, indexes


def test_the_migrations_give_the_fresh_schema(tmp_path):
    schema.metadata.create_all(fresh := create_engine("sqlite://"))
    assert describe(open_engine(tmp_path / "db")) == describe(fresh)
    assert stat.S_IMODE((tmp_path / "db").stat().st_mode) == 0o600
    (config := Config()).set_main_option("script_location", "consortium.server.store:migrations")
    assert ScriptDirectory.from_config(config).get_current_head() == SCHEMA_VERSION


def test_a_newer_database_is_refused_and_left_alone(tmp_path):
    open_engine(path := tmp_path / "db").dispose()
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = path.read_bytes()
    with pytest.raises(ConflictError, match=r"newer server \(schema 9999.*Upgrade"):
        open_engine(path)
    assert path.read_bytes() == before


def test_a_file_that_is_no_database(tmp_path):
    (tmp_path / "db").write_bytes(b"not a database" * 100)
    with pytest.raises(ConsortiumError, match="Cannot open the database"):
        open_engine(tmp_path / "db")


@pytest.fixture
def url():
    return None


async def test_what_gathers_shares_one_commit(database):
    statements = []
    await database.writer.transact(
        lambda each: each.connection.driver_connection.set_trace_callback(statements.append)
    )
    statements.clear()
    await asyncio.gather(*(database.writer.commit(note(number)) for number in range(500)))
    assert statements.count("COMMIT") == 1
    assert await stored(database) == list(range(500))


async def test_a_full_database_refuses_offers_and_holds_back_writes(database):
    writer = database.writer

    def allow(pages):
        return writer.transact(
            lambda each: each.exec_driver_sql(f"PRAGMA max_page_count={pages}").all()
        )

    await allow(1)
    writer.write(*note(1, bytes(100_000)))
    synced = asyncio.create_task(writer.synced())
    with pytest.raises(LimitError, match="full"):
        await writer.commit(note(2, bytes(100_000)))
    assert not synced.done()
    await allow(10**6)
    await synced
    await writer.commit(note(3))
    assert await stored(database) == [1, 3]


def test_a_single_server_imports_nothing_of_the_cluster_extra():
    program = "import sys, consortium.server.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"psycopg", "nats", "obstore", "sqlalchemy.dialects.postgresql"} & set(modules)
