"""Lists of tasks, and of their jobs and artifacts, as far as the caller may read them.

The caller's grants narrow the query. `permissions.may_read` still has the last word on each row.
"""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Row, and_, or_, select, true, tuple_

from consortium.protocol import calls, records
from consortium.protocol.access import Action
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.artifacts.service import artifact_record
from consortium.server.fleet.targets import Target
from consortium.server.store.portable import STREAMED, among
from consortium.server.store.schema import artifacts, jobs, tasks
from consortium.server.store.search import Search
from consortium.server.tasks import permissions
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import HEADING_COLUMNS, heading_of, unpack_request

_PAST_EVERY_ID = "~"
TASK_SEARCH = Search("tasks", "id", ("state", "capability", "submitted_by"))
_LEAST_BATCH = 100
_FEW_TASKS = 2000
"""So few are quicker to name than to look up for each artifact."""
_APPROVABLE = {TaskState.AWAITING_APPROVAL.value}

_Kinds = dict[str, set[str]]


class _Scope(NamedTuple):
    kinds: _Kinds
    agents: set[str] | None


async def list_tasks(
    resources: Resources, caller: Caller, call: calls.ListTasks
) -> list[records.TaskSummary]:
    everything = Action.READ in caller.role.unlimited
    columns = select(*HEADING_COLUMNS, tasks.c.summary, *([] if everything else [tasks.c.request]))

    def candidates(connection: Connection) -> Iterator[Row[*tuple[Any, ...]]]:
        kinds = TASK_SEARCH.values(connection)
        for name in TASK_SEARCH.kinds:
            if (wanted := getattr(call, name)) is not None:
                kinds[name] &= {wanted}
        scopes = _scopes(resources, caller, kinds, call.agent)
        before, size = call.before or _PAST_EVERY_ID, max(call.limit, _LEAST_BATCH)
        while True:
            found: set[str] = set()
            for scope in scopes:
                found.update(TASK_SEARCH.keys(connection, *scope, between=("", before), limit=size))
            ids = sorted(found, reverse=True)[:size]
            query = columns.where(among(connection, tasks.c.id, ids)).order_by(tasks.c.id.desc())
            yield from connection.execute(query).all()
            if len(ids) < size:
                return
            before, size = ids[-1], min(2 * size, calls.MAX_PAGE)

    def of_the_job(connection: Connection) -> Iterator[Row[*tuple[Any, ...]]]:
        query = columns.where(tasks.c.job_id == call.job_id)
        query = query.where(tasks.c.id < (call.before or _PAST_EVERY_ID))
        for name in ("agent", *TASK_SEARCH.kinds):
            if (wanted := getattr(call, name)) is not None:
                # As an expression, so that the job's own index is the only one to choose.
                query = query.where(tasks.c[name].concat("") == wanted)
        query = query.order_by(tasks.c.id.desc()).limit(call.limit if everything else None)
        return iter(connection.execute(query).all())

    def read(connection: Connection) -> list[records.TaskSummary]:
        rows = candidates(connection) if call.job_id is None else of_the_job(connection)
        visible = (row for row in rows if everything or _may_read(resources, caller, row))
        return [
            records.TaskSummary(*heading_of(row).summary_fields(row.summary or ""))
            for row in islice(visible, call.limit)
        ]

    return await resources.database.read(read)


async def list_artifacts(
    resources: Resources, caller: Caller, call: calls.ListArtifacts
) -> list[records.Artifact]:
    everything = Action.READ in caller.role.unlimited
    order = artifacts.c.created_at, artifacts.c.id
    query = select(artifacts).order_by(*(column.desc() for column in order))
    for name in ("task_id", "owner"):
        if (wanted := getattr(call, name)) is not None:
            query = query.where(artifacts.c[name] == wanted)
    if call.before is not None:
        past = await permissions.readable_artifact(resources, caller, call.before)
        created_at = select(order[0]).where(order[1] == past.id).correlate(None).scalar_subquery()
        query = query.where(tuple_(*order) < tuple_(created_at, past.id))

    def visible(connection: Connection) -> list[Row[Any]]:
        if everything:
            return list(connection.execute(query.limit(call.limit)))
        task = select(*HEADING_COLUMNS, tasks.c.request)

        def covered(scope: _Scope) -> ColumnElement[bool]:
            ids = TASK_SEARCH.keys(
                connection, *scope, between=("", _PAST_EVERY_ID), limit=_FEW_TASKS
            )
            if len(ids) < _FEW_TASKS:
                return among(connection, artifacts.c.task_id.concat(""), ids)
            return (
                select(1)
                .where(tasks.c.id == artifacts.c.task_id, _within(connection, scope))
                .exists()
            )

        def may_read(row: Row[Any]) -> bool:
            return row.owner == caller.name or _may_read(
                resources, caller, connection.execute(task.where(tasks.c.id == row.task_id)).one()
            )

        # The artifacts of the caller's own tasks are the caller's.
        _, *granted = _scopes(resources, caller, TASK_SEARCH.values(connection), None)
        likely = query.where(or_(artifacts.c.owner == caller.name, *map(covered, granted)))
        with connection.execute(likely, execution_options=STREAMED) as rows:
            return list(islice(filter(may_read, rows), call.limit))

    growing = resources.artifacts.growing
    return [
        growing[row.id].snapshot() if row.id in growing else artifact_record(row)
        for row in await resources.database.read(visible)
    ]


def likely_jobs(
    connection: Connection, resources: Resources, caller: Caller
) -> ColumnElement[bool]:
    """Holds for each job that the caller may read, judging by its first agent alone."""
    capabilities = set(connection.scalars(select(jobs.c.capability).distinct()))
    kinds = {"state": _APPROVABLE, "capability": capabilities, "submitted_by": set()}
    _, *granted = _scopes(resources, caller, kinds, None)
    covered = [
        and_(
            among(connection, jobs.c.capability.concat(""), scope.kinds["capability"]),
            true() if scope.agents is None else among(connection, jobs.c.first_agent, scope.agents),
        )
        for scope in granted
    ]
    return or_(jobs.c.submitted_by.concat("") == caller.name, *covered)


def _scopes(resources: Resources, caller: Caller, kinds: _Kinds, agent: str | None) -> list[_Scope]:
    """Together they hold every task of `kinds`, and of `agent` if given, that may be readable.

    The first is of the caller's own tasks, unless it can read them all.
    """
    asked = None if agent is None else {agent}
    if Action.READ in caller.role.unlimited:
        return [_Scope(kinds, asked)]
    scopes = [_Scope(kinds | {"submitted_by": kinds["submitted_by"] & {caller.name}}, asked)]
    # A copy, since this runs beside the event loop.
    members = resources.roster.by_name.copy()
    for grant in caller.role.definition.grants:
        if not {Action.READ, Action.APPROVE}.intersection(grant.actions):
            continue
        states = kinds["state"] if Action.READ in grant.actions else kinds["state"] & _APPROVABLE
        capabilities = {
            name
            for name in kinds["capability"]
            if any(fnmatchcase(name, pattern) for pattern in grant.capabilities)
        }
        agents = asked
        if grant.target != "*":
            target = Target(grant.target)
            names = members.keys() & asked if asked else members
            agents = {name for name in names if target.matches(members[name])}
        scopes.append(_Scope(kinds | {"state": states, "capability": capabilities}, agents))
    return scopes


def _within(connection: Connection, scope: _Scope) -> ColumnElement[bool]:
    wanted = scope.kinds | ({} if scope.agents is None else {"agent": scope.agents})
    return and_(
        *(among(connection, tasks.c[name].concat(""), each) for name, each in wanted.items())
    )


def _may_read(resources: Resources, caller: Caller, row: Row[*tuple[Any, ...]]) -> bool:
    request = unpack_request(row.request)
    return permissions.may_read(resources, caller, heading_of(row), request)
