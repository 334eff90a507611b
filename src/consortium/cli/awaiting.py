"""Tells a submitter that a task waits for a second person, and what that person has to run."""

from collections.abc import Iterable

from consortium.client import AsyncClient, Task, TaskState, Update
from consortium.support.command_line import notice


def announce(tasks: Iterable[Task]) -> None:
    for task in tasks:
        if task.approval and task.state is TaskState.AWAITING_APPROVAL:
            changed = " again, since its message changed" * (task.approval.revision > 1)
            notice(
                f"{task.capability} on {task.agent} awaits approval{changed}. "
                f"Ask someone else to run: consortium tasks approve {task.id}"
            )


async def announce_if_held_anew(client: AsyncClient, task: Task, update: Update) -> Task:
    """Returns the task with the revision that was last announced."""
    if update.cursor.state is not TaskState.AWAITING_APPROVAL:
        return task
    now = await client.get_task(task.id)
    announced = task.approval.revision if task.approval else None
    if now.approval is None or now.approval.revision == announced:
        return task
    announce([now])
    return now


async def until_approved(client: AsyncClient, task: Task) -> None:
    """Also returns once the task has ended without approval."""
    if task.state is TaskState.AWAITING_APPROVAL:
        async for update in client.watch(task.id, max_output=0):
            if update.cursor.state is not TaskState.AWAITING_APPROVAL:
                return
