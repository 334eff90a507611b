"""A task's launch: numbered, stored with its audit record, and only then sent."""

import asyncio
import time
from typing import TYPE_CHECKING

from consortium.protocol.messages import Launch
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.store import statements
from consortium.server.store.writer import Change, Values
from consortium.server.tasks import approval
from consortium.server.tasks.stored import pack

if TYPE_CHECKING:
    from consortium.server.tasks.run import TaskRun


def launch_entry(run: "TaskRun") -> Change:
    heading, launch = run.heading, run.launch
    assert launch
    message = launch.command, launch.arguments, launch.data, launch.payload
    return audit.entry(
        heading.submitted_by,
        "task.launched",
        task=heading.id,
        agent=heading.agent,
        capability=heading.capability,
        techniques=run.offering.techniques,
        message=approval.shown(run, message),
        approved_by=run.consent.approval.approved_by if run.consent else None,
    )


def prepare_launch(run: "TaskRun", message: approval.LaunchParts) -> Values:
    """Take a launch number, and return the columns that say that the task runs."""
    heading, number = run.heading, run.lane.next_number()
    run.launch = Launch(
        number, heading.id, *message, run.request.timeout, heading.submitted_by, run.secrets
    )
    run.open_line(number)
    heading.started_at = time.time()
    return {
        "state": TaskState.RUNNING.value,
        "started_at": heading.started_at,
        "number": number,
        "launch": run.seal(pack(run.launch)),
    }


async def store_launch(run: "TaskRun", message: approval.LaunchParts) -> None:
    if (
        run.consent
        and not approval.covers(run, run.consent, message)
        and not (run.stop or run.concluding)
    ):
        approval.ask_again(run, run.consent, message)
        run.turn = asyncio.get_running_loop().create_future()
        await run.turn
        if not run.stop and (refusal := run.refusal()):
            run.stop = refusal
    if run.stop or run.concluding:
        raise asyncio.CancelledError
    writer = run.resources.database.writer
    row = prepare_launch(run, message)
    writer.write(statements.LAUNCH_TASK, {"where": run.heading.id, **row})
    writer.write(*launch_entry(run))
    writer.after_commit(lambda: send_launch(run))
    await writer.synced()


def send_launch(run: "TaskRun") -> None:
    assert run.line and run.launch
    run.move(TaskState.RUNNING)
    run.lane.send_launch(run.line, run.launch)
