"""A task that waits for a second person, and what that person is shown."""

import hashlib
import time
from typing import TYPE_CHECKING

from msgspec.structs import replace
from sqlalchemy import select

from consortium.errors import ConflictError, PermissionDeniedError
from consortium.protocol import records
from consortium.protocol.access import Action
from consortium.protocol.data import decode_data, mask
from consortium.protocol.states import MOVES, TaskState
from consortium.server.access import audit
from consortium.server.access.caller import Caller
from consortium.server.catalogue import Offering
from consortium.server.fleet.roster import Member
from consortium.server.moved import MovedError
from consortium.server.store import schema, statements
from consortium.server.tasks import permissions
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import Consent, pack

if TYPE_CHECKING:
    from consortium.server.tasks.run import TaskRun

LaunchParts = tuple[str, bytes, bytes, bytes | None]
"""A launch's command, arguments, data and payload."""


def as_submitted(run: "TaskRun") -> LaunchParts:
    return run.offering.cls.name, run.arguments, b"", None


def shown(run: "TaskRun", message: LaunchParts) -> records.LaunchMessage:
    """The message as approvers and auditors see it, with secrets masked."""
    command, arguments, data, payload = message
    return records.LaunchMessage(
        command,
        mask(decode_data(arguments), run.secrets),
        mask(decode_data(data), run.secrets),
        len(payload or b""),
        hashlib.sha256(payload).hexdigest() if payload and not run.secrets else None,
    )


def rule_for(resources: Resources, user: str, offering: Offering, member: Member) -> str | None:
    """The rule that makes such a task wait, by the rules, roles and labels of now."""
    directory, names = resources.directory, (offering.name, offering.cls.name, offering.lookup)
    return directory.rule_for(directory.caller(user), names, member)


def ask_first(run: "TaskRun", rule: str, *, has_input: bool = False) -> Consent:
    cls, submitted = run.offering.cls, as_submitted(run)
    interactive = has_input or bool(cls.takes_input(decode_data(run.arguments)))
    approval = records.Approval(rule, 1, shown(run, submitted), interactive)
    return Consent(approval, run.seal(_digest(submitted)), time.time())


def ask_late(run: "TaskRun", rule: str, *, has_input: bool) -> None:
    """The rule has come to cover the task while it waited for its turn."""
    asked = ask_first(run, rule, has_input=has_input)
    _store(run, asked, TaskState.AWAITING_APPROVAL, audit.SERVER, "task.held")


def covers(run: "TaskRun", consent: Consent, message: LaunchParts) -> bool:
    return run.unseal(consent.digest) == _digest(message)


async def rests_on(resources: Resources, artifact_id: str) -> bool:
    """Whether an unfinished task's approval rests on what that artifact holds."""
    tasks, wanted = schema.tasks.c, artifact_id.encode()
    query = select(tasks.id, tasks.request, tasks.sealed_arguments)
    query = query.where(
        tasks.state.in_([state.value for state in MOVES]), tasks.approval.is_not(None)
    )
    for row in await resources.database.rows(query):
        sealed = row.sealed_arguments
        if wanted in (resources.sealer.open(row.id, sealed) if sealed else row.request):
            return True
    return False


def ask_again(run: "TaskRun", consent: Consent, message: LaunchParts) -> None:
    """`on_launch` changed the message, so the approval no longer covers it."""
    before = consent.approval
    after = records.Approval(
        before.rule, before.revision + 1, shown(run, message), before.interactive
    )
    asked = Consent(after, run.seal(_digest(message)), time.time())
    _store(run, asked, TaskState.AWAITING_APPROVAL, audit.SERVER, "task.changed")


async def decide(run: "TaskRun", caller: Caller, revision: int | None, reason: str) -> None:
    """Approve that revision of the message; or, with none, deny the task."""
    heading, resources = run.heading, run.resources
    permissions.require(
        resources, caller, Action.APPROVE, heading.capability, heading.agent, run.request
    )
    if revision is not None and caller.name == heading.submitted_by:
        raise PermissionDeniedError(
            "A task needs a second person: its submitter cannot approve it."
        )
    if revision is not None and run.consent and not run.consent.approval.approved_by:
        await require_whole_artifacts(resources, run.arguments)
    if run.moved:
        raise MovedError
    consent = run.consent
    if consent and (consent.approval.revision, consent.approval.approved_by) == (
        revision,
        caller.name,
    ):
        return  # A repeat of the call.
    if consent is None or consent.approval.approved_by or run.concluding or run.stop:
        raise ConflictError(f"Task {heading.id} is not awaiting approval.")
    writer = resources.database.writer
    if revision is None:
        writer.write(
            *audit.entry(
                caller.name, "task.refused", task=heading.id, agent=heading.agent, reason=reason
            )
        )
        run.abandon(TaskState.DENIED, denial(caller, reason))
        await run.wait()
        return
    if revision != consent.approval.revision:
        raise ConflictError(
            f"The message of task {heading.id} is at revision {consent.approval.revision}, not "
            f"{revision}. Read it again, then approve that."
        )
    give(run, caller)
    await writer.synced()


def denial(caller: Caller, reason: str) -> str:
    return f"Denied by {caller.name}: {reason}" if reason else f"Denied by {caller.name}."


async def require_whole_artifacts(resources: Resources, arguments: bytes) -> None:
    if any(each.encode() in arguments for each in await resources.artifacts.open_ids()):
        raise ConflictError("The task names an artifact that is still being written. Wait for it.")


def give(run: "TaskRun", caller: Caller) -> None:
    """Approve the message that waits, in the writer's next commit. Every check comes before."""
    assert run.consent
    approved = replace(run.consent.approval, approved_by=caller.name)
    consent = Consent(approved, run.consent.digest, time.time())
    _store(run, consent, TaskState.QUEUED, caller.name, "task.approved")


def _store(run: "TaskRun", consent: Consent, state: TaskState, actor: str, action: str) -> None:
    heading, writer = run.heading, run.resources.database.writer
    run.consent = consent
    row = {"where": heading.id, "state": state.value, "approval": pack(consent)}
    writer.write(statements.ASK_APPROVAL, row)
    writer.write(
        *audit.entry(actor, action, task=heading.id, agent=heading.agent, approval=consent.approval)
    )
    writer.after_commit(lambda: run.wait_in(state))


def _digest(message: LaunchParts) -> bytes:
    command, arguments, data, payload = message
    return hashlib.sha256(pack([command, arguments, data, payload or b""])).digest()
