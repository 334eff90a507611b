"""What the server keeps: tasks, the audit log, schedules, users, and backups of it all."""

import asyncio
import shutil
import sqlite3
import uuid
from contextlib import closing

from benchmarks.errors import expect
from benchmarks.sides.consortium import HOST
from benchmarks.sweeping.work import Work, distinct, feature
from consortium.protocol.audit import stated_hash
from consortium.protocol.calls import MAX_PAGE
from consortium.server.store.database import DATABASE_FILE
from consortium.support.ids import ID_PATTERN

IN_FLIGHT = 200
NEVER_SOON = "0 0 29 2 *"


def fill(rig, have, count, add):
    """Await `add(client, number)` for each record that is missing."""

    async def add_all():
        for first in range(have, count, IN_FLIGHT):
            numbers = range(first, min(first + IN_FLIGHT, count))
            await asyncio.gather(*(add(rig.awaited.client, number) for number in numbers))

    rig.awaited.run_async(add_all())


def fill_tasks(rig, count):
    have = len(rig.sdk.list_tasks(limit=None))
    fill(rig, have, count, lambda client, _: client.run(HOST, "ping"))


def listed(rig, kind, count, pattern):
    return Work(
        distinct(pattern, count),
        cli=lambda: rig.cli(kind, "list", "--limit", 0),
        sdk=lambda client: getattr(client, f"list_{kind}")(limit=None),
        rest=lambda: rig.rest(f"GET /{kind}?limit={MAX_PAGE}"),
        page="/account" if kind == "tokens" else f"/{kind}",
    )


@feature("Tasks listed", 10, 1000)
def tasks(rig, count):
    fill_tasks(rig, count)
    return listed(rig, "tasks", count, ID_PATTERN)


@feature("Audit records listed", 10, 1000)
def audit_list(rig, count):
    fill_tasks(rig, count)
    return Work(
        distinct(rf"task\.ended.*?({ID_PATTERN})", count),
        cli=lambda: rig.cli("audit", "list", "--action", "task.ended", "--limit", count),
        sdk=lambda client: client.read_audit(action="task.ended", limit=count),
        rest=lambda: rig.rest(f"GET /audit?action=task.ended&limit={count}"),
        page="/audit?action=task.ended",
    )


@feature("Audit log exported for syslog: tasks", 10, 1000, form="syslog")
@feature("Audit log exported: tasks", 10, 1000, form="jsonl")
def audit_export(rig, count, form):
    fill_tasks(rig, count)
    check = distinct(rf"task\.ended.*?({ID_PATTERN})", count)
    return Work(check, lambda: rig.cli("audit", "export", "--format", form))


@feature("Audit log verified: tasks", 10, 1000)
def audit_verify(rig, count):
    fill_tasks(rig, count)
    head = stated_hash(rig.sdk.read_audit(limit=1, newest_first=True)[0])
    return Work(distinct(head, 1), lambda: rig.cli("audit", "verify"))


@feature("Schedules listed", 10, 100)
def schedules(rig, count):
    def add(client, number):
        return client.add_schedule(f"item-{number}", NEVER_SOON, HOST, "ping")

    fill(rig, len(rig.sdk.list_schedules()), count, add)
    return listed(rig, "schedules", count, r"item-\d+")


@feature("Tokens listed", 10, 100, kind="tokens")
@feature("Users listed", 10, 100, kind="users")
def users(rig, count, kind):
    have = len(rig.sdk.list_users("viewer"))
    fill(rig, have, count, lambda client, number: client.add_user(f"item-{number}", "viewer"))
    return listed(rig, kind, count, r"item-\d+")


@feature("20 schedules and users added and removed, among", 10, 100)
def changes(rig, count):
    def sdk(client):
        for name in (f"passing-{uuid.uuid4().hex}" for _ in range(20)):
            client.add_schedule(name, NEVER_SOON, HOST, "ping")
            client.add_user(name, "viewer")
            client.remove_schedule(name)
            client.remove_user(name)
        return client.list_users("viewer")

    schedules(rig, count - 1)
    users(rig, count, "users")
    if len(rig.sdk.list_schedules()) == count:
        rig.sdk.remove_schedule(f"item-{count - 1}")  # A user may have no more than 1,000.
    return Work(distinct(r"item-\d+|passing", count), sdk=sdk)


@feature("Backup and restore: tasks", 10, 1000)
def backup(rig, count):
    fill_tasks(rig, count)
    folder = rig.workspace.disk / "restoring"

    def cli():
        rig.cli("backup", folder / "backup", "--data", rig.node.data)
        rig.cli("restore", folder / "backup", "--data", folder / "server")

    def check(_):
        with closing(sqlite3.connect(folder / "server" / DATABASE_FILE)) as database:
            expect("Tasks", database.execute("SELECT count(*) FROM tasks").fetchone()[0], count)
        shutil.rmtree(folder)

    return Work(check, cli, prepare=folder.mkdir)
