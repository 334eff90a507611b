"""A task's last commit: its artifacts, its result and its audit record."""

import time
from typing import TYPE_CHECKING

from consortium.errors import ConsortiumError
from consortium.protocol.states import TaskState
from consortium.server.access import audit
from consortium.server.store import statements
from consortium.server.tasks.outcomes import Outcome
from consortium.server.tasks.stored import Result, pack

if TYPE_CHECKING:
    from consortium.server.tasks.run import TaskRun

SUMMARY_LENGTH = 200


async def conclude(run: "TaskRun", outcome: Outcome) -> None:
    if run.output.inline or run.artifacts.writers:
        outcome = await _store_artifacts(run, outcome)
    run.artifacts.closed = True
    streams, progress = run.output.streams, run.timeline.progress
    if run.secrets:
        outcome = outcome.masked(run.secrets)
    if progress and outcome.state is TaskState.SUCCEEDED:
        progress.percent_complete = 100.0
    result = Result(outcome.message, outcome.data, outcome.traceback, progress, streams)
    line, finished_at = run.line, time.time()
    row = {
        "where": run.heading.id,
        "state": outcome.state.value,
        "finished_at": finished_at,
        "summary": outcome.message[:SUMMARY_LENGTH],
        "result": pack(result),
        "late_from": line.taken if line and line.out_of_reach else None,
    }
    writer = run.resources.database.writer
    writer.write(statements.END_TASK, row)
    if run.job:
        run.job.on_ending(run)
    ended = {"task": run.heading.id, "agent": run.heading.agent, "state": outcome.state}
    writer.write(*audit.entry(audit.SERVER, "task.ended", **ended, message=row["summary"]))
    run.artifacts.unlist_discarded()
    writer.after_commit(lambda: run.on_ended(outcome.state, finished_at, result))
    if run.artifacts.writers:
        await writer.synced()
        await run.artifacts.release()


async def _store_artifacts(run: "TaskRun", outcome: Outcome) -> Outcome:
    try:
        await run.output.close(run.resources.artifacts.read)
        await run.artifacts.close(complete=outcome.state is TaskState.SUCCEEDED)
    except ConsortiumError as error:
        await run.artifacts.close(complete=False)
        return Outcome(TaskState.ERRORED, str(error), outcome.data)
    return outcome
