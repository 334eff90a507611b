"""Approving and denying a job's tasks together."""

import hashlib
from itertools import islice

from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol.access import Action
from consortium.protocol.jobs import JobState, PendingApproval
from consortium.protocol.records import Approval
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.jobs.run import JobRun, paced
from consortium.server.tasks import approval, permissions
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import pack

AS_SUBMITTED = "submitted"
MESSAGES_SHOWN = 10
"""`on_launch` may give each host a message of its own. The rest show as these are decided."""


def pending(job: JobRun) -> list[PendingApproval]:
    return [
        PendingApproval(name, shown, [run.heading.agent for run in runs])
        for name, (shown, runs) in islice(_waiting(job).items(), MESSAGES_SHOWN)
    ]


async def approve(resources: Resources, job: JobRun, caller: Caller, name: str | None) -> None:
    name = name or AS_SUBMITTED
    if caller.name == job.heading.submitted_by:
        raise PermissionDeniedError("A job needs a second person: its submitter cannot approve it.")
    waiting = _waiting(job)
    if name not in waiting:
        if (caller.name, name) in job.approvals_given:
            return  # A repeat of the call.
        raise ConflictError(
            f"That message of job {job.heading.id} is not awaiting approval. "
            f"See `consortium jobs show {job.heading.id}`."
        )
    shown, runs = waiting[name]
    _require_approver(resources, caller, runs)
    for run in runs:
        approval.require_whole_artifacts(run)
    agents = [run.heading.agent for run in runs]
    details = {"job": job.heading.id, "message": shown.message, "agents": agents}
    resources.database.writer.write(*audit.entry(caller.name, "job.approved", **details))
    job.approvals_given.add((caller.name, name))
    async for run, awaited in paced((run, _awaited(run)) for run in runs):
        # It may have ended, or been decided by another, during an earlier slice.
        if _awaited(run) is awaited:
            approval.give(run, caller)
    await resources.database.writer.synced()


def deny(resources: Resources, job: JobRun, caller: Caller, reason: str) -> None:
    message = f"Denied by {caller.name}{f': {reason}' if reason else '.'}"
    if job.heading.message == message:
        return  # A repeat of the call.
    if not (runs := [run for _, runs in _waiting(job).values() for run in runs]):
        raise ConflictError(f"Job {job.heading.id} is not awaiting approval.")
    _require_approver(resources, caller, runs)
    entry = audit.entry(caller.name, "job.refused", job=job.heading.id, reason=reason)
    resources.database.writer.write(*entry)
    job.stop(JobState.DENIED, message)


def _require_approver(resources: Resources, caller: Caller, runs: list[TaskRun]) -> None:
    for run in runs:
        heading = run.heading
        permissions.require(
            resources, caller, Action.APPROVE, heading.capability, heading.agent, run.request
        )


def _awaited(run: TaskRun) -> Approval | None:
    waits = run.heading.state is TaskState.AWAITING_APPROVAL and not (run.stop or run.concluding)
    if waits and run.consent and not run.consent.approval.approved_by:
        return run.consent.approval
    return None


def _waiting(job: JobRun) -> dict[str, tuple[Approval, list[TaskRun]]]:
    """By a name that stands for the message, so that nobody approves one they have not read."""
    groups: dict[str, tuple[Approval, list[TaskRun]]] = {}
    for run in () if job.stopped else job.runs.values():
        if shown := _awaited(run):
            name = AS_SUBMITTED
            if shown.revision > 1:
                name = hashlib.sha256(pack([shown.revision, shown.message])).hexdigest()[:32]
            groups.setdefault(name, (shown, []))[1].append(run)
    return groups
