"""Takes up tasks that were unfinished when their server stopped, however it stopped."""

from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import Row

from consortium.errors import ConsortiumError
from consortium.framework.agents import BaseAgentCapability
from consortium.protocol.messages import Ending, Launch
from consortium.protocol.states import TaskState
from consortium.server.catalogue import Offering
from consortium.server.fleet.roster import Member
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.late import attach_items
from consortium.server.tasks.outcomes import Outcome
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.stored import Checkpoint, StoredTask

Unfinished = tuple[StoredTask, Row[Any]]


class _Missing(BaseAgentCapability):
    """Stands in for a capability that is no longer installed, so that its tasks can end."""

    name = "missing"


async def recover(
    dispatcher: Dispatcher,
    found: Sequence[Unfinished],
    event: str = "The server restarted while the task ran",
) -> None:
    runs = [await _recover(dispatcher, task, row, event) for task, row in found]
    # Only now, since a resumed capability may ask for any other task or artifact.
    for run in runs:
        if run.concluding:
            continue
        if run.launch:
            run.start()
        else:
            run.wait_in(run.heading.state)


async def _recover(dispatcher: Dispatcher, task: StoredTask, row: Row[Any], event: str) -> TaskRun:
    resources, heading = dispatcher.resources, task.heading
    sealed = row.sealed_arguments is not None

    def unseal(stored: bytes) -> bytes:
        return resources.sealer.open(heading.id, stored) if sealed else stored

    obstacle: str | None = None
    if heading.state is TaskState.RUNNING:
        # Before there is a run: one with no line yet would be taken for one that has not started.
        try:
            await resources.spills.fetch(heading.id)
        except ConsortiumError as error:
            obstacle = str(error).rstrip(".")
    offering, arguments = Offering(_Missing, ""), b""
    try:
        arguments = unseal(row.sealed_arguments) if sealed else task.request.arguments
        offering = resources.catalogue.get(task.request.lookup)
    except ConsortiumError as error:
        obstacle = str(error).rstrip(".")
    if member := resources.roster.by_id.get(row.agent_id):
        lane = dispatcher.lane(member)
    else:
        obstacle = "its agent was revoked"
        lane = dispatcher.lane(Member(row.agent_id, heading.agent, "", {}, 0))
    run = dispatcher.new_run(lane, offering, heading, task.request, arguments)
    run.stored = run.recovered = True
    run.timeline.events, run.consent = task.events, task.consent
    if heading.job_id:
        dispatcher.jobs[heading.job_id].adopt(run)

    if heading.state is not TaskState.RUNNING:
        # One that was not asked to wait was within its agent's grace, however long ago that is.
        lane.member.was_online |= not (task.request.queue_for or task.consent or row.job_id)
        await run.artifacts.reopen(task.artifacts, Checkpoint())
        if row.stopping:
            run.request_stop(TaskState(row.stopping))
        elif obstacle:
            run.conclude_now(Outcome(TaskState.ERRORED, f"The task cannot start: {obstacle}."))
        return run

    checkpoint = Checkpoint()
    if obstacle is None and row.checkpoint:
        checkpoint = msgspec.msgpack.decode(unseal(row.checkpoint), type=Checkpoint)
    if obstacle is None and not offering.cls.resumable:
        obstacle = f"{offering.name} is not resumable"
    line = run.open_line(row.number)
    line.restore(checkpoint.read, checkpoint.sent)
    try:
        await run.artifacts.reopen(task.artifacts, None if obstacle else checkpoint)
        run.output.restore(checkpoint.output)
        run.output.withheld = {} if obstacle else checkpoint.withheld
    except ConsortiumError as error:
        obstacle = obstacle or str(error).rstrip(".")

    if obstacle:
        reason = f"{event}, and {obstacle}."
        if line.replaying:
            await attach_items(resources, task, iter(line.take, None), checkpoint.read + 1)
        line.end_here(Ending.INTERRUPTED, reason, out_of_reach=True)
        run.conclude_now(Outcome(TaskState.INTERRUPTED, reason))
        return run

    run.launch = line.launch = msgspec.msgpack.decode(unseal(row.launch), type=Launch)
    run.resumed_from = checkpoint
    run.timeline.count = checkpoint.events
    if row.stopping:
        run.request_stop(TaskState(row.stopping))
    return run
