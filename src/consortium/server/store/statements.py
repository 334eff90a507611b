"""Every change that goes through the batching writer, in the order that a commit applies them."""

from sqlalchemy import (
    Double,
    Integer,
    Table,
    bindparam,
    case,
    delete,
    false,
    insert,
    literal_column,
    null,
    select,
    update,
)
from sqlalchemy.dialects.sqlite import insert as upsert

from consortium.server.store.schema import (
    agents,
    approval_rules,
    artifacts,
    audit_pending,
    events,
    invites,
    jobs,
    mail,
    nodes,
    parts,
    probes,
    roles,
    schedules,
    shared,
    tasks,
    tokens,
    users,
)
from consortium.server.store.writer import Statement

_ONE = literal_column("1", Integer)


def _insert(table: Table, *names: str) -> Statement:
    return Statement(insert(table).values({n: bindparam(n) for n in names or table.c.keys()}))


def _insert_without(table: Table, *left_out: str) -> Statement:
    return _insert(table, *(each.name for each in table.c if each.name not in left_out))


def _update(table: Table, *names: str, clear: tuple[str, ...] = ()) -> Statement:
    (key,) = table.primary_key
    values: dict[str, object] = {name: bindparam(name) for name in names}
    values |= dict.fromkeys(clear, null())
    return Statement(update(table).where(key == bindparam("where")).values(values))


def _delete(table: Table, column: str) -> Statement:
    return Statement(delete(table).where(table.c[column] == bindparam("where")))


def _save(table: Table, *changing: str) -> Statement:
    row = upsert(table).values({each.name: bindparam(each.name) for each in table.c})
    changes = {name: row.excluded[name] for name in changing}
    return Statement(row.on_conflict_do_update(index_elements=table.primary_key, set_=changes))


SAVE_ROLE = _save(roles, "definition")
DELETE_ROLE = _delete(roles, "name")
SAVE_RULE = _save(approval_rules, "definition")
DELETE_RULE = _delete(approval_rules, "name")
SAVE_USER = _save(users, "role")
SET_PASSWORD = _update(users, "password_hash")
ADD_TOKEN = _insert(tokens)
DELETE_TOKEN = _delete(tokens, "id")
REMOVE_USER = _update(users, "removed_at", clear=("password_hash",))

ADD_INVITE = _insert(invites)
USE_INVITE = _update(invites, "uses_left")
DELETE_INVITE = _delete(invites, "secret_hash")

REVOKE_AGENT = _update(agents, "revoked_at")
ADD_AGENT = _insert_without(agents, "node", "changed", "conflict")
LABEL_AGENT = _update(agents, "labels")
CERTIFY_AGENT = _update(agents, "issuer", "certified_until")
SEE_AGENT = _update(agents, "last_seen", "online", "report")
COUNT_LAUNCH = _update(agents, "last_launch")
FLAG_AGENT = _update(agents, "conflict")

_agent, _unheld = update(agents).where(agents.c.id == bindparam("where")), agents.c.node.is_(None)
# If it still counts as online, its link died with the node that last held it.
_last_seen = case((agents.c.online, bindparam("now", type_=Double)), else_=agents.c.last_seen)
CLAIM_AGENT = Statement(
    _agent.where(_unheld).values(node=bindparam("holder"), online=false(), last_seen=_last_seen)
)
# To nobody if that node is gone. The lock keeps it from going until this commit is done.
_taker = select(nodes.c.id).where(nodes.c.id == bindparam("holder"))
HAND_OVER_AGENT = Statement(
    _agent.values(node=_taker.with_for_update(read=True, key_share=True).scalar_subquery())
)
UNLINK_ORPHANS = Statement(
    update(agents)
    .where(_unheld, agents.c.online)
    .values(online=false(), last_seen=bindparam("now"))
)
DRAIN_NODE = _update(nodes, "draining")
POST_MAIL = _insert(mail, "node", "body")
DELETE_MAIL = _delete(mail, "id")

ADD_JOB = _insert_without(jobs, "released", "released_at")
UPDATE_JOB = _update(jobs, "state", "message", "finished_at", "counts")
RELEASE_JOB = _update(jobs, "released", "released_at")

ADD_TASK = _insert(
    tasks,
    *("id", "agent_id", "agent", "capability", "submitted_by", "key", "created_at", "request"),
    *("sealed_arguments", "approval", "state", "started_at", "number", "launch", "job_id"),
)
ASK_APPROVAL = _update(tasks, "state", "approval")
LAUNCH_TASK = _update(tasks, "state", "started_at", "number", "launch")
CHECKPOINT_TASK = _update(tasks, "checkpoint")
STOP_TASK = _update(tasks, "stopping")
END_TASK = _update(
    tasks,
    *("state", "finished_at", "summary", "result", "late_from"),
    clear=("sealed_arguments", "launch", "checkpoint"),
)
RANK_TASK = _update(tasks, "job_rank")
MOVE_LATE_OUTPUT = _update(tasks, "late_from")

SAVE_EVENT = _save(events, "event")

SAVE_ARTIFACT = _save(artifacts, "size", "digest", "complete")
DELETE_ARTIFACT = _delete(artifacts, "id")

ADD_PART = _save(parts, "size")
SHORTEN_PART = Statement(
    update(parts).where(parts.c.key == bindparam("where")).values(size=bindparam("size"))
)
CUT_PARTS = Statement(
    delete(parts).where(parts.c.owner == bindparam("where"), parts.c.start >= bindparam("past"))
)
DELETE_PART = _delete(parts, "key")

ADD_SCHEDULE = _insert(schedules)
ADVANCE_SCHEDULE = _update(schedules, "progress")
DELETE_SCHEDULE = _delete(schedules, "name")

SAVE_PROBE = _save(probes, "at")

_first = upsert(shared).values(name=bindparam("name"), value=bindparam("value"), version=_ONE)
_next = {"value": _first.excluded.value, "version": shared.c.version + _ONE}
SAVE_SHARED = Statement(_first.on_conflict_do_update(index_elements=["name"], set_=_next))

# SQLite's driver puts the record straight into the chain.
APPEND_AUDIT = _insert(audit_pending, "record")
