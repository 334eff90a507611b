"""The tables. Times are seconds since the epoch; `LargeBinary` columns hold MessagePack."""

import sqlalchemy
from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Identity,
    Index,
    LargeBinary,
    MetaData,
    Table,
    event,
    text,
)
from sqlalchemy.ext.compiler import compiles

metadata = MetaData()


class Text(sqlalchemy.Text):
    """Sorted byte by byte on both databases, whatever the locale."""


# Not through `collation`, which would be repeated after each parameter, where it may not parse.
@compiles(Text, "postgresql")
def _in_byte_order(*_: object, **__: object) -> str:
    return 'TEXT COLLATE "C"'


# 64 bits on both. Only a key that is called INTEGER is SQLite's own row number.
Integer = BigInteger().with_variant(sqlalchemy.Integer(), "sqlite")


def _partial(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    index = Index(name, *columns, unique=unique, sqlite_where=text(where))

    # Naming the option imports its dialect, which a server on SQLite does without.
    @event.listens_for(index, "before_create")
    def restrict(*_: object, **__: object) -> None:
        index.dialect_kwargs["postgresql_where"] = text(where)

    return index


def _only(dialect: str, index: Index) -> Index:
    index.info["only"] = dialect
    return index.ddl_if(dialect=dialect)


def _cluster_index(name: str, *columns: str, where: str, unique: bool = False) -> Index:
    """For what nodes ask about each other's work, which one process knows by heart."""
    return _only("postgresql", _partial(name, *columns, where=where, unique=unique))


agents = Table(
    "agents",
    metadata,
    Column("id", Text, primary_key=True),
    Column("name", Text, nullable=False),
    Column("key_id", Text, nullable=False),
    Column("issuer", Text, nullable=False),
    Column("certified_until", Double, nullable=False),
    Column("labels", LargeBinary, nullable=False),
    Column("enrolled_at", Double, nullable=False),
    Column("revoked_at", Double),
    Column("last_launch", BigInteger, nullable=False),
    Column("last_seen", Double),
    Column("online", Boolean, nullable=False),
    Column("node", BigInteger),  # The node that holds it.
    Column("changed", BigInteger),  # The transaction that last changed it: see ROUTINES.
    Column("report", LargeBinary, nullable=False),
    Column("conflict", LargeBinary),  # When and why it was last refused.
    _partial("agents_by_name", "name", unique=True, where="revoked_at IS NULL"),
    _only("postgresql", Index("agents_by_change", "changed")),
)

invites = Table(
    "invites",
    metadata,
    Column("secret_hash", Text, primary_key=True),
    Column("labels", LargeBinary, nullable=False),
    Column("uses_left", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
    Column("replaces", Text),
    Column("created_by", Text, nullable=False),
    CheckConstraint("uses_left >= 0", name="invites_not_overused"),
)

users = Table(
    "users",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("password_hash", Text),
    Column("removed_at", Double),  # The row stays, so that its name is never given out again.
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False),
    Column("user", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
    Column("browser", Boolean, nullable=False),
    Column("parent", Text),  # The token whose link signed this browser in.
)

roles = Table(
    "roles",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", LargeBinary, nullable=False),
)

approval_rules = Table(
    "approval_rules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", LargeBinary, nullable=False),
)

audit = Table(
    "audit",
    metadata,
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("line", Text, nullable=False),
)

# In a cluster, records wait here for the leader to chain them.
audit_pending = Table(
    "audit_pending",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    Column("record", Text, nullable=False),
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("capability", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("submitted_by", Text, nullable=False),
    Column("key", Text),
    Column("created_at", Double, nullable=False),
    Column("total", Integer, nullable=False),
    Column("first_agent", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("message", Text, nullable=False),
    Column("finished_at", Double),
    Column("released", Integer, nullable=False, server_default=text("0")),
    Column("released_at", Double, nullable=False, server_default=text("0")),
    Column("counts", LargeBinary, nullable=False),
    Column("plan", LargeBinary, nullable=False),
    Index("jobs_by_key", "key", "submitted_by", unique=True),
    Index("jobs_by_capability", "capability", "id"),
    Index("jobs_by_state", "state", "id"),
    Index("jobs_by_submitter", "submitted_by", "id"),
    _partial("jobs_unfinished", "id", where="finished_at IS NULL"),
)

audit_index = Table(
    "audit_index",
    metadata,
    Column("seq", Integer, primary_key=True, autoincrement=False),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("task", Text, nullable=False),
    # Each entry of SQLite's ends with the row's number anyway.
    _only("sqlite", Index("audit_index_by_agent", "agent")),
    _only("postgresql", Index("audit_index_in_order", "agent", "seq")),
    Index("audit_index_by_kind", "action", "actor", "seq"),
    Index("audit_index_by_task", "task"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent_id", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("capability", Text, nullable=False),
    Column("state", Text, nullable=False),
    Column("submitted_by", Text, nullable=False),
    Column("key", Text),
    Column("created_at", Double, nullable=False),
    Column("started_at", Double),
    Column("finished_at", Double),
    Column("number", BigInteger),
    Column("stopping", Text),
    Column("late_from", BigInteger),
    Column("job_id", Text),
    Column("job_rank", Integer),  # It was the job's Nth task to end.
    Column("summary", Text),
    # The large columns come last, so that a listing never reads past them.
    Column("request", LargeBinary, nullable=False),
    Column("sealed_arguments", LargeBinary),
    Column("approval", LargeBinary),
    Column("launch", LargeBinary),
    Column("checkpoint", LargeBinary),
    Column("result", LargeBinary),
    # See search.py. The columns after the id let a filter be tested without reading the row.
    Index("tasks_by_agent", "agent", "id", "capability", "submitted_by"),
    Index("tasks_by_kind", "state", "capability", "submitted_by", "id", "agent"),
    _only("sqlite", Index("tasks_by_key", "key")),
    _cluster_index("tasks_once", "key", "submitted_by", unique=True, where="key IS NOT NULL"),
    _partial("tasks_by_job", "job_id", "id", where="job_id IS NOT NULL"),
    _partial("tasks_by_rank", "job_id", "job_rank", where="job_rank IS NOT NULL"),
    _cluster_index("tasks_unfinished", "agent_id", where="finished_at IS NULL"),
    _cluster_index(
        "tasks_unranked",
        "job_id",
        where="job_id IS NOT NULL AND job_rank IS NULL AND finished_at IS NOT NULL",
    ),
    CheckConstraint("(finished_at IS NULL) = (result IS NULL)", name="tasks_end_with_a_result"),
)

events = Table(
    "events",
    metadata,
    Column("task_id", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("event", LargeBinary, nullable=False),
)

artifacts = Table(
    "artifacts",
    metadata,
    Column("id", Text, primary_key=True),
    Column("task_id", Text),
    Column("name", Text, nullable=False),
    Column("owner", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("digest", Text),
    Column("complete", Boolean, nullable=False),
    Index("artifacts_by_task", "task_id"),
    Index("artifacts_by_age", "created_at"),
    _cluster_index("artifacts_growing", "id", where="digest IS NULL"),
)

# The objects that make up an artifact or a spill in a bucket.
parts = Table(
    "parts",
    metadata,
    Column("owner", Text, primary_key=True),
    Column("start", BigInteger, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("key", Text, nullable=False),
    Index("parts_by_key", "key"),
)

# One row, which the check for readiness writes.
probes = Table(
    "probes",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    Column("at", Double, nullable=False),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),
)

# A node whose row is gone is fenced: it can commit nothing more. Ids are never given out again.
nodes = Table(
    "nodes",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    Column("token", Text, nullable=False),
    Column("name", Text, nullable=False),
    Column("version", Text, nullable=False),
    Column("api_address", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("draining", Boolean, nullable=False, server_default=text("false")),
    Column("commits", BigInteger, nullable=False, server_default=text("0")),
    sqlite_autoincrement=True,
)

leases = Table(
    "leases",
    metadata,
    Column("node", BigInteger, primary_key=True, autoincrement=False),
    Column("beat", BigInteger, nullable=False),
)

mail = Table(
    "mail",
    metadata,
    Column("id", Integer, Identity(), primary_key=True),
    Column("node", BigInteger, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("mail_by_node", "node", "id"),
)

# What every node keeps a copy of. A new version tells it to read again.
shared = Table(
    "shared",
    metadata,
    Column("name", Text, primary_key=True),
    Column("version", BigInteger, nullable=False),
    Column("value", LargeBinary),
)

FENCED, ALREADY_APPLIED = "CN001", "CN002"
"""The SQLSTATEs of `fence`."""

_WATCHED = ", ".join(each.name for each in agents.c if each.name != "last_launch")

# What PostgreSQL has besides. The lock that `fence` takes makes the deletion of a node's row wait
# for that node's commit, so whoever fenced it then reads all that it will ever have written.
ROUTINES = (
    f"""
    CREATE FUNCTION fence(node bigint, serial bigint) RETURNS void LANGUAGE plpgsql AS $$
    BEGIN
        IF serial IS NOT NULL THEN
            UPDATE nodes SET commits = serial WHERE id = node AND commits < serial;
            IF FOUND THEN RETURN; END IF;
        END IF;
        PERFORM FROM nodes WHERE id = node FOR KEY SHARE;
        IF NOT FOUND THEN
            RAISE 'this node was fenced' USING ERRCODE = '{FENCED}';
        ELSIF serial IS NOT NULL THEN
            RAISE 'this commit was already applied' USING ERRCODE = '{ALREADY_APPLIED}';
        END IF;
    END $$""",
    """
    CREATE FUNCTION stamp_change() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        NEW.changed := pg_current_xact_id()::text::bigint;
        RETURN NEW;
    END $$""",
    f"""
    CREATE TRIGGER agents_changed BEFORE INSERT OR UPDATE OF {_WATCHED}
    ON agents FOR EACH ROW EXECUTE FUNCTION stamp_change()""",
)
