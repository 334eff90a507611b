import subprocess
import sys
import traceback
from contextlib import ExitStack

import pytest
from sqlalchemy import create_engine, text

from consortium.errors import ConflictError, ConsortiumError, UnreachableError
from consortium.server.access import audit
from consortium.server.store import schema
from consortium.server.store.database import Database, open_postgres
from tests.processes import free_address

_CATALOGUE = [
    """SELECT table_name, column_name, ordinal_position, data_type, is_nullable, column_default,
              collation_name, is_identity
       FROM information_schema.columns WHERE table_schema = 'public'""",
    "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'",
    """SELECT conname, pg_get_constraintdef(oid) FROM pg_constraint
       WHERE connamespace = 'public'::regnamespace""",
    "SELECT pg_get_triggerdef(oid) FROM pg_trigger",
    "SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace = 'public'::regnamespace",
]


def test_the_migrations_give_the_fresh_schema(postgres):
    migrated, fresh = postgres.new_database(), postgres.new_database()
    open_postgres(migrated, "test").engine.dispose()
    engine = create_engine(fresh.replace("postgresql:", "postgresql+psycopg:"))
    with engine.begin() as connection:
        schema.metadata.create_all(connection)
        for routine in schema.ROUTINES:
            connection.exec_driver_sql(routine)
    engine.dispose()

    def describe(url):
        rows = (row for query in _CATALOGUE for row in postgres.query(query, url))
        return {tuple(" ".join(map(str, row)).split()) for row in rows if "alembic" not in row[0]}

    assert describe(migrated) == describe(fresh)
    assert all("C" in row for row in describe(migrated) if row[3:4] == ("text",))


def test_nodes_may_start_at_once(database_url):
    program = f"""if True:
        from consortium.server.store.postgres import Postgres
        import alembic.command
        print(flush=True), input(), Postgres({database_url!r}, "test")"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with ExitStack() as stack:
        command = [sys.executable, "-c", program]
        nodes = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(3)]
        for node in nodes:
            node.stdout.readline()
        for node in nodes:
            node.stdin.write(b"\n")
            node.stdin.flush()
        assert [node.wait() for node in nodes] == [0, 0, 0]


async def test_every_connection_bears_the_token(tmp_path, database_url):
    database = Database(tmp_path, database_url.replace("postgresql:", "postgres:"))
    query = "SELECT application_name FROM pg_stat_activity WHERE datname = current_database()"
    await database.writer.commit(audit.entry("a", "b"))
    names = await database.rows(text(f"{query} AND backend_type = 'client backend'"))
    await database.close()
    assert names == [(f"consortium-{database.token}",)] * 2


@pytest.mark.parametrize(
    ("url", "kind", "says"),
    [
        ("postgresql://u:hunter2@{nobody}/x", UnreachableError, "refused"),
        ("postgresql://consortium:hunter2@{server}/x", UnreachableError, "password authentication"),
        ("postgresql://u:x@hunter2@{nobody}/x", ConsortiumError, "Percent-encode"),
        ("postgresql://u:hunter2/x@{nobody}/x", ConsortiumError, "Percent-encode"),
        ("postgresql://u:hunter2%zz@{nobody}/x", ConsortiumError, "Percent-encode"),
        ("postgresql://u:hunter2@{nobody}/x?colour=red", ConsortiumError, "libpq's parameters"),
        ("mysql://u:hunter2@{nobody}/x", ConsortiumError, "must look like"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(postgres, url, kind, says):
    with ExitStack() as stack, pytest.raises(kind, match=says) as raised:
        open_postgres(url.format(nobody=free_address(stack), server=postgres.address), "test")
    assert "hunter2" not in "".join(traceback.format_exception(raised.value))


def test_unfit_databases_are_refused(postgres, database_url):
    postgres.query("CREATE DATABASE latin ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(ConsortiumError, match="encoding is LATIN1"):
        open_postgres(postgres.url("latin"), "test")
    with pytest.raises(ConsortiumError, match="synchronous_commit off"):
        open_postgres(f"{database_url}?options=-csynchronous_commit%3Doff", "test")
    open_postgres(database_url, "test").engine.dispose()
    postgres.query("UPDATE alembic_version SET version_num = '9999'", database_url)
    with pytest.raises(ConflictError, match="newer server"):
        open_postgres(database_url, "test")


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    monkeypatch.delitem(sys.modules, "consortium.server.store.postgres", raising=False)
    with pytest.raises(ConsortiumError, match="`cluster` extra"):
        open_postgres("postgresql://", "test")
