"""How many tasks were submitted in each period. An id starts with its time, so an index answers."""

import time

from sqlalchemy import Connection, exists, select

from consortium.errors import PermissionDeniedError
from consortium.protocol import calls
from consortium.protocol.access import Action
from consortium.protocol.records import TaskCount
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.store import schema
from consortium.server.store.database import Database
from consortium.server.store.times import moment
from consortium.server.tasks.listing import TASK_SEARCH
from consortium.support.ids import first_id_at


async def count_tasks(
    database: Database, caller: Caller, call: calls.CountTasks
) -> list[TaskCount]:
    if Action.READ not in caller.role.unlimited:
        raise PermissionDeniedError(f"{caller} may not count tasks: it takes reading them all.")
    first = int(time.time()) // call.period - call.periods + 1

    def read(connection: Connection) -> list[TaskCount]:
        kinds = TASK_SEARCH.values(connection)
        starts = ((first + index) * call.period for index in range(call.periods))
        return [
            TaskCount(moment(start), _by_state(connection, kinds, start, start + call.period))
            for start in starts
        ]

    return await database.read(read)


def _by_state(
    connection: Connection, kinds: dict[str, set[str]], start: int, end: int
) -> dict[TaskState, int]:
    ids = first_id_at(start), first_id_at(end)
    if not connection.scalar(select(exists().where(schema.tasks.c.id.between(*ids)))):
        return {}
    return {
        TaskState(state): number
        for state in kinds["state"]
        if (number := TASK_SEARCH.count(connection, kinds | {"state": {state}}, ids))
    }
