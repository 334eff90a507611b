"""Writes a made-up past straight into a stopped server's database, in the server's own format."""

import random
import sqlite3
import time
import uuid
from contextlib import closing

from consortium.protocol.audit import Head, chain, stated_hash
from consortium.protocol.data import encode_data
from consortium.protocol.jobs import Rollout
from consortium.server.access import audit
from consortium.server.access.audit_index import index_some
from consortium.server.fleet.roster import Member
from consortium.server.jobs.stored import Plan
from consortium.server.store.database import DATABASE_FILE
from consortium.server.store.sqlite import open_engine
from consortium.server.tasks.stored import Request, Result, pack
from consortium.support.ids import IdSource

AGENTS = 1000
JOB_SIZE = 100
"""Every other run of this many tasks is a job."""
TASKS_FOR_AN_ARTIFACT = 100
BATCH = 20_000
USERS = [f"user-{number}" for number in range(20)]
CAPABILITIES = {"exec": 60, "ping": 30, "download": 6, "facts": 3, "upload": 1}
STATES = {"succeeded": 95, "failed": 4, "timed_out": 1}
RARE = ("rare-host", "shell", "denied", "rare-user")
"""The agent, capability, state and user of the oldest task, and of no other."""
BUSY = "busy-host"
"""Has all the tasks that are in no job and are pings."""


def insert(database, table, rows):
    if rows:
        names, marks = ", ".join(rows[0]), ", ".join(f":{name}" for name in rows[0])
        database.executemany(f"INSERT INTO {table} ({names}) VALUES ({marks})", rows)


def past(count):
    """Pairs of a table and a row."""
    chance, ids, now = random.Random(0), IdSource(), time.time()
    arguments = {"command": "systemctl is-active nginx"}
    result = pack(Result("", encode_data({"exit_code": 0, "stdout": "active\n"})))

    def pick(weights, many):
        return chance.choices(list(weights), list(weights.values()), k=many)

    for first in range(0, count, JOB_SIZE):
        size, user = min(JOB_SIZE, count - first), chance.choice(USERS)
        agents = [f"host-{n:04}" for n in sorted(chance.sample(range(AGENTS), size))]
        states, [capability], job_id = pick(STATES, size), pick(CAPABILITIES, 1), None
        request = Request(f"builtin.{capability}", "", encode_data(arguments))
        times = {"created_at": now, "finished_at": now}
        if first // JOB_SIZE % 2:
            job_id = ids.next()
            job = {"id": job_id, "capability": capability, "target": "*", "submitted_by": user}
            job |= {"total": size, "state": "failed", "message": "", **times}
            job["first_agent"] = agents[0]
            job["counts"] = pack({state: states.count(state) for state in STATES})
            yield "jobs", job | {"plan": pack(Plan(request, Rollout(), agents, [], None))}
        elif capability == "ping":
            agents = [BUSY] * size
        for rank, (agent, state) in enumerate(zip(agents, states, strict=True), 1):
            kind = (agent, capability, state, user) if (first, rank) != (0, 1) else RARE
            task = dict(zip(("agent", "capability", "state", "submitted_by"), kind, strict=True))
            task |= {"id": ids.next(), "agent_id": kind[0], "started_at": now, **times}
            task |= {"job_id": job_id, "job_rank": job_id and rank, "summary": ""}
            task |= {"key": None if job_id else ids.next(), "result": result}
            yield "tasks", task | {"request": pack(request)}
            about = {"task": task["id"], "agent": kind[0]}
            message = {"command": kind[1], "arguments": arguments}
            launched = audit.entry(kind[3], "task.launched", **about, message=message)
            yield "audit", launched[1]
            yield "audit", audit.entry(audit.SERVER, "task.ended", **about, state=kind[2])[1]
            if rank % TASKS_FOR_AN_ARTIFACT == 1:
                artifact = {"id": str(uuid.uuid4()), "task_id": task["id"], "name": "stdout"}
                artifact |= {"owner": kind[3], "created_at": now + first / count, "size": 0}
                yield "artifacts", artifact | {"complete": True}


def fill(data, count):
    path, tables = data / DATABASE_FILE, {}
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA synchronous=OFF")
        database.execute("PRAGMA cache_size=-500000")
        for name in [RARE[0], BUSY, *(f"host-{number:04}" for number in range(AGENTS))]:
            labels = {"role": "web" if name.endswith("7") else "other"}
            insert(database, "agents", [Member(name, name, "", labels, time.time()).insertion()[1]])
        seq, line = database.execute("SELECT max(seq), line FROM audit").fetchone()
        head = Head(seq, stated_hash(line))
        for table, row in past(count):
            if table == "audit":
                head, line = chain(head, row["record"])
                row = {"seq": head.seq, "line": line}
            tables.setdefault(table, []).append(row)
            if len(tables[table]) == BATCH:
                insert(database, table, tables.pop(table))
                database.commit()
        for table, rows in tables.items():
            insert(database, table, rows)
        database.commit()
    # A running server does this as it goes.
    engine = open_engine(path)
    with engine.begin() as connection:
        connection.exec_driver_sql("PRAGMA cache_size=-500000")
        index_some(connection, most=2**31)
    engine.dispose()
