"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

Text = sa.Text().with_variant(sa.Text(collation="C"), "postgresql")
Integer = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "agents",
        sa.Column("id", Text, nullable=False),
        sa.Column("name", Text, nullable=False),
        sa.Column("key_id", Text, nullable=False),
        sa.Column("issuer", Text, nullable=False),
        sa.Column("certified_until", sa.Double(), nullable=False),
        sa.Column("labels", sa.LargeBinary(), nullable=False),
        sa.Column("enrolled_at", sa.Double(), nullable=False),
        sa.Column("revoked_at", sa.Double(), nullable=True),
        sa.Column("last_launch", sa.BigInteger(), nullable=False),
        sa.Column("last_seen", sa.Double(), nullable=True),
        sa.Column("online", sa.Boolean(), nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=True),
        sa.Column("changed", sa.BigInteger(), nullable=True),
        sa.Column("report", sa.LargeBinary(), nullable=False),
        sa.Column("conflict", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "agents_by_name",
        "agents",
        ["name"],
        unique=True,
        sqlite_where=sa.text("revoked_at IS NULL"),
        postgresql_where=sa.text("revoked_at IS NULL"),
    )
    op.create_table(
        "approval_rules",
        sa.Column("name", Text, nullable=False),
        sa.Column("definition", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "artifacts",
        sa.Column("id", Text, nullable=False),
        sa.Column("task_id", Text, nullable=True),
        sa.Column("name", Text, nullable=False),
        sa.Column("owner", Text, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("digest", Text, nullable=True),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("artifacts_by_age", "artifacts", ["created_at"], unique=False)
    op.create_index("artifacts_by_task", "artifacts", ["task_id"], unique=False)
    op.create_table(
        "audit",
        sa.Column("seq", Integer, autoincrement=False, nullable=False),
        sa.Column("line", Text, nullable=False),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_table(
        "audit_index",
        sa.Column("seq", Integer, autoincrement=False, nullable=False),
        sa.Column("actor", Text, nullable=False),
        sa.Column("action", Text, nullable=False),
        sa.Column("agent", Text, nullable=False),
        sa.Column("task", Text, nullable=False),
        sa.PrimaryKeyConstraint("seq"),
    )
    op.create_index("audit_index_by_kind", "audit_index", ["action", "actor", "seq"], unique=False)
    op.create_index("audit_index_by_task", "audit_index", ["task"], unique=False)
    op.create_table(
        "audit_pending",
        sa.Column("id", Integer, sa.Identity(always=False), nullable=False),
        sa.Column("record", Text, nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "events",
        sa.Column("task_id", Text, nullable=False),
        sa.Column("number", Integer, nullable=False),
        sa.Column("event", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("task_id", "number"),
    )
    op.create_table(
        "invites",
        sa.Column("secret_hash", Text, nullable=False),
        sa.Column("labels", sa.LargeBinary(), nullable=False),
        sa.Column("uses_left", Integer, nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.Column("replaces", Text, nullable=True),
        sa.Column("created_by", Text, nullable=False),
        sa.CheckConstraint("uses_left >= 0", name="invites_not_overused"),
        sa.PrimaryKeyConstraint("secret_hash"),
    )
    op.create_table(
        "jobs",
        sa.Column("id", Text, nullable=False),
        sa.Column("capability", Text, nullable=False),
        sa.Column("target", Text, nullable=False),
        sa.Column("submitted_by", Text, nullable=False),
        sa.Column("key", Text, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("total", Integer, nullable=False),
        sa.Column("first_agent", Text, nullable=False),
        sa.Column("state", Text, nullable=False),
        sa.Column("message", Text, nullable=False),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("released", Integer, server_default=sa.text("0"), nullable=False),
        sa.Column("released_at", sa.Double(), server_default=sa.text("0"), nullable=False),
        sa.Column("counts", sa.LargeBinary(), nullable=False),
        sa.Column("plan", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("jobs_by_capability", "jobs", ["capability", "id"], unique=False)
    op.create_index("jobs_by_key", "jobs", ["key", "submitted_by"], unique=True)
    op.create_index("jobs_by_state", "jobs", ["state", "id"], unique=False)
    op.create_index("jobs_by_submitter", "jobs", ["submitted_by", "id"], unique=False)
    op.create_index(
        "jobs_unfinished",
        "jobs",
        ["id"],
        unique=False,
        sqlite_where=sa.text("finished_at IS NULL"),
        postgresql_where=sa.text("finished_at IS NULL"),
    )
    op.create_table(
        "leases",
        sa.Column("node", sa.BigInteger(), autoincrement=False, nullable=False),
        sa.Column("beat", sa.BigInteger(), nullable=False),
        sa.PrimaryKeyConstraint("node"),
    )
    op.create_table(
        "mail",
        sa.Column("id", Integer, sa.Identity(always=False), nullable=False),
        sa.Column("node", sa.BigInteger(), nullable=False),
        sa.Column("body", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index("mail_by_node", "mail", ["node", "id"], unique=False)
    op.create_table(
        "nodes",
        sa.Column("id", Integer, sa.Identity(always=False), nullable=False),
        sa.Column("token", Text, nullable=False),
        sa.Column("name", Text, nullable=False),
        sa.Column("version", Text, nullable=False),
        sa.Column("api_address", Text, nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("draining", sa.Boolean(), server_default=sa.text("false"), nullable=False),
        sa.Column("commits", sa.BigInteger(), server_default=sa.text("0"), nullable=False),
        sa.PrimaryKeyConstraint("id"),
        sqlite_autoincrement=True,
    )
    op.create_table(
        "parts",
        sa.Column("owner", Text, nullable=False),
        sa.Column("start", sa.BigInteger(), nullable=False),
        sa.Column("size", sa.BigInteger(), nullable=False),
        sa.Column("key", Text, nullable=False),
        sa.PrimaryKeyConstraint("owner", "start"),
    )
    op.create_index("parts_by_key", "parts", ["key"], unique=False)
    op.create_table(
        "probes",
        sa.Column("id", Integer, autoincrement=False, nullable=False),
        sa.Column("at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "roles",
        sa.Column("name", Text, nullable=False),
        sa.Column("definition", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "schedules",
        sa.Column("name", Text, nullable=False),
        sa.Column("definition", sa.LargeBinary(), nullable=False),
        sa.Column("progress", sa.LargeBinary(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "shared",
        sa.Column("name", Text, nullable=False),
        sa.Column("version", sa.BigInteger(), nullable=False),
        sa.Column("value", sa.LargeBinary(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "tasks",
        sa.Column("id", Text, nullable=False),
        sa.Column("agent_id", Text, nullable=False),
        sa.Column("agent", Text, nullable=False),
        sa.Column("capability", Text, nullable=False),
        sa.Column("state", Text, nullable=False),
        sa.Column("submitted_by", Text, nullable=False),
        sa.Column("key", Text, nullable=True),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=True),
        sa.Column("finished_at", sa.Double(), nullable=True),
        sa.Column("number", sa.BigInteger(), nullable=True),
        sa.Column("stopping", Text, nullable=True),
        sa.Column("late_from", sa.BigInteger(), nullable=True),
        sa.Column("job_id", Text, nullable=True),
        sa.Column("job_rank", Integer, nullable=True),
        sa.Column("summary", Text, nullable=True),
        sa.Column("request", sa.LargeBinary(), nullable=False),
        sa.Column("sealed_arguments", sa.LargeBinary(), nullable=True),
        sa.Column("approval", sa.LargeBinary(), nullable=True),
        sa.Column("launch", sa.LargeBinary(), nullable=True),
        sa.Column("checkpoint", sa.LargeBinary(), nullable=True),
        sa.Column("result", sa.LargeBinary(), nullable=True),
        sa.CheckConstraint(
            "(finished_at IS NULL) = (result IS NULL)", name="tasks_end_with_a_result"
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(
        "tasks_by_agent", "tasks", ["agent", "id", "capability", "submitted_by"], unique=False
    )
    op.create_index(
        "tasks_by_job",
        "tasks",
        ["job_id", "id"],
        unique=False,
        sqlite_where=sa.text("job_id IS NOT NULL"),
        postgresql_where=sa.text("job_id IS NOT NULL"),
    )
    op.create_index(
        "tasks_by_kind",
        "tasks",
        ["state", "capability", "submitted_by", "id", "agent"],
        unique=False,
    )
    op.create_index(
        "tasks_by_rank",
        "tasks",
        ["job_id", "job_rank"],
        unique=False,
        sqlite_where=sa.text("job_rank IS NOT NULL"),
        postgresql_where=sa.text("job_rank IS NOT NULL"),
    )
    op.create_table(
        "tokens",
        sa.Column("id", Text, nullable=False),
        sa.Column("secret_hash", Text, nullable=False),
        sa.Column("user", Text, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=True),
        sa.Column("browser", sa.Boolean(), nullable=False),
        sa.Column("parent", Text, nullable=True),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "users",
        sa.Column("name", Text, nullable=False),
        sa.Column("role", Text, nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("password_hash", Text, nullable=True),
        sa.Column("removed_at", sa.Double(), nullable=True),
        sa.PrimaryKeyConstraint("name"),
    )
    if op.get_bind().dialect.name == "sqlite":
        op.create_index("audit_index_by_agent", "audit_index", ["agent"], unique=False)
        op.create_index("tasks_by_key", "tasks", ["key"], unique=False)
    else:
        op.create_index("agents_by_change", "agents", ["changed"], unique=False)
        op.create_index(
            "artifacts_growing",
            "artifacts",
            ["id"],
            unique=False,
            sqlite_where=sa.text("digest IS NULL"),
            postgresql_where=sa.text("digest IS NULL"),
        )
        op.create_index("audit_index_in_order", "audit_index", ["agent", "seq"], unique=False)
        op.create_index(
            "tasks_once",
            "tasks",
            ["key", "submitted_by"],
            unique=True,
            sqlite_where=sa.text("key IS NOT NULL"),
            postgresql_where=sa.text("key IS NOT NULL"),
        )
        op.create_index(
            "tasks_unfinished",
            "tasks",
            ["agent_id"],
            unique=False,
            sqlite_where=sa.text("finished_at IS NULL"),
            postgresql_where=sa.text("finished_at IS NULL"),
        )
        op.create_index(
            "tasks_unranked",
            "tasks",
            ["job_id"],
            unique=False,
            sqlite_where=sa.text(
                "job_id IS NOT NULL AND job_rank IS NULL AND finished_at IS NOT NULL"
            ),
            postgresql_where=sa.text(
                "job_id IS NOT NULL AND job_rank IS NULL AND finished_at IS NOT NULL"
            ),
        )
        op.execute("""
            CREATE FUNCTION fence(node bigint, serial bigint) RETURNS void LANGUAGE plpgsql AS $$
            BEGIN
                IF serial IS NOT NULL THEN
                    UPDATE nodes SET commits = serial WHERE id = node AND commits < serial;
                    IF FOUND THEN RETURN; END IF;
                END IF;
                PERFORM FROM nodes WHERE id = node FOR KEY SHARE;
                IF NOT FOUND THEN
                    RAISE 'this node was fenced' USING ERRCODE = 'CN001';
                ELSIF serial IS NOT NULL THEN
                    RAISE 'this commit was already applied' USING ERRCODE = 'CN002';
                END IF;
            END $$""")
        op.execute("""
            CREATE FUNCTION stamp_change() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                NEW.changed := pg_current_xact_id()::text::bigint;
                RETURN NEW;
            END $$""")
        op.execute("""
            CREATE TRIGGER agents_changed BEFORE INSERT
            OR UPDATE OF id, name, key_id, issuer, certified_until, labels,
                enrolled_at, revoked_at, last_seen, online, node, changed, report, conflict
            ON agents FOR EACH ROW EXECUTE FUNCTION stamp_change()""")
