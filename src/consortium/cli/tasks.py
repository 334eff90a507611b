"""`consortium tasks`."""

from functools import partial

import click

from consortium.cli import approving
from consortium.cli.connect import connected
from consortium.cli.options import profile_option
from consortium.cli.paging import before_option, limit_option, up_to
from consortium.cli.results import artifact_line, data_lines, event_line, progress_text, time_taken
from consortium.cli.tables import (
    field_lines,
    local_time,
    print_list,
    section_lines,
    shortened,
    state_cell,
)
from consortium.cli.verbs import print_cancelled, print_decision, state_option, waiting_for
from consortium.cli.watch import exit_code
from consortium.client import AsyncClient, Task, TaskState, TaskSummary
from consortium.support.command_line import DURATION, json_option, print_json, say
from consortium.support.display import printable

_LISTED_MESSAGE = 60


@click.group("tasks")
@profile_option
def command() -> None:
    """List, show, wait for, cancel, approve and deny tasks."""


@command.command("list")
@click.option("--agent", metavar="NAME", help="Only this agent's.")
@click.option("--job", "job_id", metavar="ID", help="Only this job's.")
@click.option("--capability", metavar="NAME", help="Only this capability's.")
@state_option(TaskState)
@click.option("--user", metavar="NAME", help="Only those that this user submitted.")
@limit_option(100)
@before_option("task")
@json_option
@connected
async def list_tasks(
    client: AsyncClient,
    agent: str | None,
    job_id: str | None,
    capability: str | None,
    state: TaskState | None,
    user: str | None,
    limit: int,
    before: str | None,
    as_json: bool,
) -> None:
    """List tasks, newest first."""
    fetch = partial(
        client.list_tasks,
        agent=agent,
        job_id=job_id,
        capability=capability,
        state=state,
        before=before,
        submitted_by=user,
    )
    tasks = await up_to(limit, fetch, "id", "--before")
    headers = ("ID", "CREATED", "USER", "AGENT", "CAPABILITY", "STATE", "MESSAGE")
    print_list(tasks, as_json, headers, _row, if_empty="No tasks.")


@command.command()
@click.argument("task_id", metavar="ID")
@json_option
@connected
async def show(client: AsyncClient, task_id: str, as_json: bool) -> None:
    """Show a task as it stands: result, events, artifacts and any traceback."""
    _print_task(await client.get_task(task_id), as_json)


@command.command()
@click.argument("task_id", metavar="ID")
@click.option("--timeout", type=DURATION, help="When to give up. The task goes on.")
@json_option
@connected
async def wait(client: AsyncClient, task_id: str, timeout: float | None, as_json: bool) -> int:
    """Wait for a task's end and show it. Exits 0 only if it succeeded."""
    with waiting_for(f"Task {task_id}", timeout):
        task = await client.wait(task_id, timeout)
    _print_task(task, as_json)
    return exit_code([task])


@command.command()
@click.argument("task_id", metavar="ID")
@json_option
@connected
async def cancel(client: AsyncClient, task_id: str, as_json: bool) -> None:
    """Cancel a task, and wait until it has stopped. Exits 1 if it ended in another way."""
    await client.cancel(task_id)
    task = await client.wait(task_id)
    print_cancelled(task, printable(f"Cancelled {task.capability} on {task.agent}."), as_json)


@command.command()
@click.argument("task_id", metavar="ID")
@approving.revision_option
@approving.yes_option
@json_option
@connected
async def approve(
    client: AsyncClient, task_id: str, revision: int | None, yes: bool, as_json: bool
) -> None:
    """Show what another user's task will send, and let exactly that go ahead."""
    task = await client.get_task(task_id)
    approval = approving.pending_approval(task)
    approving.show_request(task, approval)
    approving.agree_to(approval.revision, revision, yes)
    task = await client.approve(task.id, approval.revision)
    print_decision(task, f"Approved {task.capability} on {task.agent}.", as_json)


@command.command()
@click.argument("task_id", metavar="ID")
@click.option("--reason", default="", help="For the submitter and the audit log.")
@approving.yes_option
@json_option
@connected
async def deny(client: AsyncClient, task_id: str, reason: str, yes: bool, as_json: bool) -> None:
    """End a task that awaits approval, with nothing sent."""
    task = await client.get_task(task_id)
    approving.show_request(task, approving.pending_approval(task))
    approving.confirm("Deny this?", yes)
    task = await client.deny(task.id, reason)
    print_decision(task, f"Denied {task.capability} on {task.agent}.", as_json)


def _row(task: TaskSummary) -> tuple[object, ...]:
    message = shortened(task.message, _LISTED_MESSAGE)
    created = local_time(task.created_at)
    state = state_cell(task.state)
    return task.id, created, task.submitted_by, task.agent, task.capability, state, message


def _print_task(task: Task, as_json: bool) -> None:
    if as_json:
        print_json(task)
        return
    fields = {
        "id": task.id,
        "job": task.job_id,
        "agent": task.agent,
        "capability": task.capability,
        "state": state_cell(task.state),
        "message": task.message,
        "progress": task.progress and progress_text(task.progress),
        "submitted": f"{local_time(task.created_at)} by {task.submitted_by}",
        "took": time_taken(task),
    }
    sections = {
        "arguments": data_lines(task.arguments),
        "approval": approving.approval_lines(task.approval) if task.approval else [],
        "events": [f"{local_time(event.time)}  {event_line(event)}" for event in task.events],
        "data": data_lines(task.data),
        "artifacts": [artifact_line(artifact) for artifact in task.artifacts],
        "traceback": printable(task.traceback or "", keep_newlines=True).splitlines(),
    }
    say("\n".join([*field_lines(fields), *section_lines(sections.items())]))
