"""What `exec` and `shell` share: input that goes to tasks, and exit codes like those of ssh."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import Any

import click

from consortium.cli.connect import run_connected
from consortium.cli.watch import OnUpdate, Watch
from consortium.client import AsyncClient, ConsortiumError, Task, TaskState
from consortium.support.command_line import report_error, report_system_error

OWN_FAULT = 255
END_OF_INPUT = {"end": True}

Input = dict[str, Any] | bytes


class RemoteCommand(click.Command):
    """Even a wrong call exits 255, since any other code could be the remote program's."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        undivided = self.name == "exec" and "--" not in args
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            message = error.format_message()
            if undivided and isinstance(error, click.NoSuchOption):
                message += " Put -- before the command, if the option is the command's."
            report_error(f"{message} See `{ctx.command_path} --help`.")
            ctx.exit(OWN_FAULT)


def run_remote(function: Callable[[AsyncClient], Awaitable[int]]) -> int:
    try:
        return run_connected(function)
    except BrokenPipeError:  # As after `| head`, which needs no words.
        return OWN_FAULT
    except OSError as error:
        report_system_error(error)
        return OWN_FAULT
    except ConsortiumError as error:
        report_error(error)
        return OWN_FAULT


def remote_exit_code(task: Task) -> int:
    """The program's own code. If it has none that fits, says why on stderr."""
    code = task.data.get("exit_code")
    if task.state is TaskState.SUCCEEDED:
        return 0
    if task.state is TaskState.FAILED and isinstance(code, int) and 0 < code <= OWN_FAULT:
        return code
    report_error(f"{task.agent}: {task.state}: {task.message}")
    return OWN_FAULT


async def feed_to_end(
    client: AsyncClient,
    watch: Watch,
    source: AsyncIterator[Input] | None,
    on_update: OnUpdate,
    *,
    output: bool = True,
    keep: bool = False,
) -> list[Task]:
    """`watch.to_end`, while all that `source` gives goes to each of the tasks.

    With `keep`, input is held for a task that is not reading, which then holds up no other.
    """
    if source is None:
        return await watch.to_end(on_update, output=output)
    queues: dict[str, asyncio.Queue[Input]] = {
        task.id: asyncio.Queue(0 if keep else 1) for task in watch.tasks
    }

    async def share() -> None:
        async for message in source:
            for queue in list(queues.values()):
                await queue.put(message)
            if not queues:
                return

    async def send(task_id: str) -> None:
        await client.send_input(task_id, _taken_from(queues[task_id]))
        # A task that has ended holds up no other.
        if (queue := queues.pop(task_id)).full():
            queue.get_nowait()

    watching = asyncio.create_task(watch.to_end(on_update, output=output))
    feeding = asyncio.gather(share(), *map(send, queues))
    both: Sequence[asyncio.Future[Any]] = (watching, feeding)
    try:
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        if not watching.done():
            feeding.result()
        return await watching
    finally:
        for each in both:
            each.cancel()
        await asyncio.gather(*both, return_exceptions=True)


async def _taken_from(queue: asyncio.Queue[Input]) -> AsyncIterator[Input]:
    while True:
        yield await queue.get()
