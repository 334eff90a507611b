"""How many tasks were submitted in each period. An id starts with its time, so an index answers."""

import time

from sqlalchemy import Connection, bindparam, func, select

from consortium.errors import PermissionDeniedError
from consortium.protocol import calls
from consortium.protocol.access import Action
from consortium.protocol.records import TaskCount
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.store import schema
from consortium.server.store.database import Database
from consortium.server.store.times import moment
from consortium.support.ids import first_id_at

_tasks = schema.tasks.c
_COUNT = (
    select(_tasks.state, func.count())
    # Naming every state lets the index on state and id skip to the period in each.
    .where(_tasks.state.in_([state.value for state in TaskState]))
    .where(_tasks.id >= bindparam("start"), _tasks.id < bindparam("end"))
    .group_by(_tasks.state)
)


async def count_tasks(
    database: Database, caller: Caller, call: calls.CountTasks
) -> list[TaskCount]:
    if Action.READ not in caller.role.unlimited:
        raise PermissionDeniedError(f"{caller} may not count tasks: it takes reading them all.")
    first = int(time.time()) // call.period - call.periods + 1

    def count(connection: Connection, start: int) -> TaskCount:
        span = {"start": first_id_at(start), "end": first_id_at(start + call.period)}
        rows = connection.execute(_COUNT, span)
        return TaskCount(moment(start), {TaskState(state): number for state, number in rows})

    return await database.read(
        lambda connection: [
            count(connection, (first + index) * call.period) for index in range(call.periods)
        ]
    )
