"""Removes the files that a crash left with no row. Only names that the server makes are touched."""

import re

from sqlalchemy import select

from consortium.server.artifacts.spills import AWAITED
from consortium.server.store.schema import tasks
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.resources import Resources
from consortium.support.ids import ID_PATTERN

UNTOUCHED_SECONDS = 3600


async def sweep_artifact_files(resources: Resources, now: float) -> None:
    service = resources.artifacts
    await service.space.store.sweep(now - UNTOUCHED_SECONDS, service.growing)


async def sweep_spill_files(dispatcher: Dispatcher) -> None:
    resources = dispatcher.resources
    for path in list(resources.spills.folder.iterdir()):
        if re.fullmatch(ID_PATTERN, path.name) and path.name not in dispatcher.runs:
            query = select(tasks.c.id).where(tasks.c.id == path.name, AWAITED)
            if not await resources.database.rows(query):
                path.unlink(missing_ok=True)
