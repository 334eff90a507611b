"""Who may do what with a task, and with what it produced. Every way in comes through here."""

from collections.abc import Container, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy import select

from consortium.errors import NotFoundError, PermissionDeniedError
from consortium.protocol.access import Action, Right
from consortium.protocol.data import decode_data
from consortium.protocol.records import Artifact
from consortium.protocol.states import TaskState
from consortium.server.access.caller import Caller
from consortium.server.store import schema
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import (
    HEADING_COLUMNS,
    Heading,
    Request,
    heading_of,
    unpack_request,
)


def objection(
    resources: Resources,
    caller: Caller,
    action: Action,
    capability: str,
    agent: str,
    request: Request,
) -> str | None:
    def chosen_arguments(named: Container[str]) -> Mapping[str, Any]:
        given = decode_data(request.arguments)
        with suppress(NotFoundError):
            options = resources.catalogue.get(request.lookup).cls.options
            return {
                name: value
                for name, value in given.items()
                if name in named or name not in options or value != options[name].default()
            }
        return given

    member = resources.roster.by_name.get(agent)
    return caller.role.objection(action, capability, member, chosen_arguments)


def require(
    resources: Resources,
    caller: Caller,
    action: Action,
    capability: str,
    agent: str,
    request: Request,
) -> None:
    if action in caller.role.unlimited:
        return
    if reason := objection(resources, caller, action, capability, agent, request):
        raise PermissionDeniedError(f"{caller} may not {action} {capability} on {agent}: {reason}.")


def lapsed(resources: Resources, task: Heading, request: Request) -> str | None:
    """Why a task that has waited may not start: its submitter's rights are those of now."""
    caller = resources.directory.caller(task.submitted_by)
    if Action.RUN in caller.role.unlimited:
        return None
    reason = objection(resources, caller, Action.RUN, task.capability, task.agent, request)
    return reason and f"{caller} may no longer run this: {reason}."


def may_read(resources: Resources, caller: Caller, task: Heading, request: Request) -> bool:
    """An approver has to see what they approve, but not what comes of it."""
    waits = task.state is TaskState.AWAITING_APPROVAL
    return task.submitted_by == caller.name or any(
        not objection(resources, caller, action, task.capability, task.agent, request)
        for action in ([Action.READ, Action.APPROVE] if waits else [Action.READ])
    )


def require_read(resources: Resources, caller: Caller, task: Heading, request: Request) -> None:
    if not may_read(resources, caller, task, request):
        raise PermissionDeniedError(f"{caller} may not read that task.")


async def may_read_artifact(resources: Resources, caller: Caller, artifact: Artifact) -> bool:
    """An upload belongs to no task, so only a grant on everything covers someone else's."""
    if artifact.owner == caller.name or Action.READ in caller.role.unlimited:
        return True
    if artifact.task_id is None:
        return False
    tasks = schema.tasks.c
    query = select(*HEADING_COLUMNS, tasks.request).where(tasks.id == artifact.task_id)
    return any(
        may_read(resources, caller, heading_of(row), unpack_request(row.request))
        for row in await resources.database.rows(query)
    )


async def readable_artifact(resources: Resources, caller: Caller, artifact_id: str) -> Artifact:
    artifact = await resources.artifacts.get(artifact_id)
    if not await may_read_artifact(resources, caller, artifact):
        raise PermissionDeniedError(f"{caller} may not read that artifact.")
    return artifact


def require_right(caller: Caller, right: Right) -> None:
    if right not in caller.role.rights:
        raise PermissionDeniedError(
            f"{caller} may not do that: it takes the right {right.value!r}."
        )
