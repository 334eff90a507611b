"""Approving and denying a job's tasks together."""

import hashlib
from itertools import islice

from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol.access import Action
from consortium.protocol.jobs import JobState, PendingApproval
from consortium.protocol.records import Approval
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.jobs.run import JobRun
from consortium.server.jobs.share import Awaited
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import pack

AS_SUBMITTED = "submitted"
MESSAGES_SHOWN = 10
"""`on_launch` may give each host a message of its own. The rest show as these are decided."""


def pending(job: JobRun) -> list[PendingApproval]:
    return [
        PendingApproval(name, shown, [task.agent for task in tasks])
        for name, (shown, tasks) in islice(_waiting(job).items(), MESSAGES_SHOWN)
    ]


async def approve(resources: Resources, job: JobRun, caller: Caller, name: str | None) -> None:
    name = name or AS_SUBMITTED
    if caller.name == job.heading.submitted_by:
        raise PermissionDeniedError("A job needs a second person: its submitter cannot approve it.")
    await approval.require_whole_artifacts(resources, job.plan.request.arguments)
    waiting = _waiting(job)
    if name not in waiting:
        if (caller.name, name) in job.approvals_given:
            return  # A repeat of the call.
        raise ConflictError(
            f"That message of job {job.heading.id} is not awaiting approval. "
            f"See `consortium jobs show {job.heading.id}`."
        )
    shown, tasks = waiting[name]
    _require_approver(resources, caller, job, tasks)
    agents = [task.agent for task in tasks]
    details = {"job": job.heading.id, "message": shown.message, "agents": agents}
    resources.database.writer.write(*audit.entry(caller.name, "job.approved", **details))
    job.approvals_given.add((caller.name, name))
    await job.crew.approve(caller, tasks)
    await resources.database.writer.synced()


def deny(resources: Resources, job: JobRun, caller: Caller, reason: str) -> None:
    message = approval.denial(caller, reason)
    if job.heading.message == message:
        return  # A repeat of the call.
    if not (tasks := [task for _, tasks in _waiting(job).values() for task in tasks]):
        raise ConflictError(f"Job {job.heading.id} is not awaiting approval.")
    _require_approver(resources, caller, job, tasks)
    entry = audit.entry(caller.name, "job.refused", job=job.heading.id, reason=reason)
    resources.database.writer.write(*entry)
    job.stop(JobState.DENIED, message)


def _require_approver(
    resources: Resources, caller: Caller, job: JobRun, tasks: list[Awaited]
) -> None:
    capability, request = job.heading.capability, job.plan.request
    for task in tasks:
        permissions.require(resources, caller, Action.APPROVE, capability, task.agent, request)


def _waiting(job: JobRun) -> dict[str, tuple[Approval, list[Awaited]]]:
    """By a name that stands for the message, so that nobody approves one they have not read."""
    groups: dict[str, tuple[Approval, list[Awaited]]] = {}
    for task in () if job.stopped else job.crew.awaited():
        name, shown = AS_SUBMITTED, task.approval
        if shown.revision > 1:
            name = hashlib.sha256(pack([shown.revision, shown.message])).hexdigest()[:32]
        groups.setdefault(name, (shown, []))[1].append(task)
    return groups
