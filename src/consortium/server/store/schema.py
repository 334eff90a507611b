"""The tables. Times are seconds since the epoch; `LargeBinary` columns hold MessagePack."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    text,
)

metadata = MetaData()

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
    Column("report", LargeBinary, nullable=False),
    Index("agents_by_name", "name", unique=True, sqlite_where=text("revoked_at IS NULL")),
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
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("line", Text, nullable=False),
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
    Column("counts", LargeBinary, nullable=False),
    Column("plan", LargeBinary, nullable=False),
    Index("jobs_by_key", "key", "submitted_by", unique=True),
    Index("jobs_by_capability", "capability", "id"),
    Index("jobs_by_state", "state", "id"),
    Index("jobs_by_submitter", "submitted_by", "id"),
    Index("jobs_unfinished", "id", sqlite_where=text("finished_at IS NULL")),
)

audit_index = Table(
    "audit_index",
    metadata,
    Column("seq", BigInteger().with_variant(Integer, "sqlite"), primary_key=True),
    Column("actor", Text, nullable=False),
    Column("action", Text, nullable=False),
    Column("agent", Text, nullable=False),
    Column("task", Text, nullable=False),
    Index("audit_index_by_agent", "agent"),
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
    Index("tasks_by_key", "key"),
    Index("tasks_by_job", "job_id", "id", sqlite_where=text("job_id IS NOT NULL")),
    Index("tasks_by_rank", "job_id", "job_rank", sqlite_where=text("job_rank IS NOT NULL")),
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
)

# One row, which the check for readiness writes.
probes = Table(
    "probes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("at", Double, nullable=False),
)

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("definition", LargeBinary, nullable=False),
    Column("progress", LargeBinary, nullable=False),
)
