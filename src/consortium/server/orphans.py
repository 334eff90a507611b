"""Removes the files that a crash left with no row. Only names that the server makes are touched."""

import asyncio
import re
from itertools import islice

from sqlalchemy import func, or_, select

from consortium.server.store.schema import agents, artifacts, tasks
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.resources import Resources
from consortium.support.ids import ID_PATTERN

UNTOUCHED_SECONDS = 3600
_PAGE = 500


async def sweep_artifact_files(resources: Resources, now: float) -> None:
    database, service = resources.database, resources.artifacts
    store = service.shelves.store
    # Files older than the fleet belong to a database that was lost, and may be all that is left.
    since = (await database.rows(select(func.min(agents.c.enrolled_at))))[0][0] or now
    names = store.own_ids()
    while page := await asyncio.to_thread(set, islice(names, _PAGE)):
        page -= service.growing.keys()
        known = await database.rows(select(artifacts.c.id).where(artifacts.c.id.in_(page)))
        for artifact_id in page - {row.id for row in known}:
            # With no pause between the look and the removal, as the id could be made again.
            if since <= store.changed_at(artifact_id) < now - UNTOUCHED_SECONDS:
                store.delete(artifact_id)
                await asyncio.sleep(0)


async def sweep_spills(dispatcher: Dispatcher) -> None:
    resources = dispatcher.resources
    awaited = or_(tasks.c.finished_at.is_(None), tasks.c.late_from.is_not(None))
    for path in list(resources.spill_folder.iterdir()):
        if re.fullmatch(ID_PATTERN, path.name) and path.name not in dispatcher.runs:
            query = select(tasks.c.id).where(tasks.c.id == path.name, awaited)
            if not await resources.database.rows(query):
                path.unlink(missing_ok=True)
