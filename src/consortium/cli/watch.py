"""Sees a command's tasks to their end, and cancels them if the operator gives up."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from consortium.cli.awaiting import announce, announce_if_held_anew
from consortium.client import AsyncClient, Job, Task, TaskState, Update
from consortium.errors import ConsortiumError
from consortium.protocol.limits import KIB, MIB
from consortium.support.command_line import FAILED, notice, print_json

if TYPE_CHECKING:
    from consortium.cli.job_watch import JobWatch

OUTPUT_IN_FLIGHT = 8 * MIB
"""Shared between the tasks that are watched, so that memory does not grow with the fleet."""
LIVE_HOSTS = 32
"""A job of up to this many hosts is shown live. Past it, a host's output comes at its end."""
_LEAST_OUTPUT = 4 * KIB
_PARTING_SECONDS = 2.0

OnUpdate = Callable[[Task, Update], Awaitable[None] | None]


class Watch:
    """Enter it before submitting, so that no signal falls between a task's start and its watch.

        async with Watch(client) as watch:
            watch.add([await client.submit(agent, "ping")])
            return exit_code(await watch.to_end(on_update))

    The first Ctrl-C or SIGTERM cancels the tasks, whose ends then arrive as usual. The second
    leaves at once. An error that leaves the block, such as a closed pipe, cancels them too.
    A job outlives its operator, so only Ctrl-C cancels one, unless `needs_us` is set.
    """

    def __init__(self, client: AsyncClient, *, needs_us: bool = False) -> None:
        self.job: JobWatch | None = None
        self._needs_us = needs_us
        self.interrupted = False
        self.tasks: list[Task] = []
        self._client = client
        self._ended: set[str] = set()
        self._cancels: dict[str, asyncio.Task[None]] = {}
        self._old_handlers: dict[int, Any] = {}

    async def __aenter__(self) -> Self:
        self._loop = asyncio.get_running_loop()
        # Not the loop's handlers: they could not run while a write to a full pipe blocks it.
        for number in (signal.SIGINT, signal.SIGTERM):
            self._old_handlers[number] = signal.signal(number, self._on_signal)
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        if error and self._leaves_job and self.job and not self._cancels:
            job_id = self.job.job.id
            with suppress(OSError):
                notice(f"The job goes on. To stop it: consortium jobs cancel {job_id}")
        elif isinstance(error, Exception):
            self.cancel()
            if self._cancels:
                await asyncio.wait(self._cancels.values(), timeout=_PARTING_SECONDS)
        for cancel in self._cancels.values():
            cancel.cancel()

    def add(self, tasks: Iterable[Task]) -> None:
        known = len(self.tasks)
        self.tasks += tasks
        announce(self.tasks[known:])
        if self.interrupted:
            self.cancel()

    def add_job(self, job: Job) -> None:
        from consortium.cli.job_watch import JobWatch

        self.job = JobWatch(self._client, job)
        if self.interrupted:
            self.cancel()

    @property
    def agents(self) -> list[str]:
        """All that the target matched."""
        if self.job:
            return [*self.job.job.agents, *self.job.job.skipped]
        return [task.agent for task in self.tasks]

    async def follow_each(self, *, however_many: bool = False) -> None:
        """Fill `tasks` with a job's, if they are few, so that `to_end` shows them live."""
        if self.job and (however_many or self.job.job.total <= LIVE_HOSTS):
            self.tasks = await self._client.job_tasks(self.job.job.id)

    def cancel(self) -> None:
        cancel: Callable[[str], Awaitable[object]]
        if self.job:
            unfinished, cancel = [self.job.job.id], self._client.cancel_job
        else:
            unfinished = [task.id for task in self.tasks if task.id not in self._ended]
            cancel = self._client.cancel
        for each in unfinished:
            if each not in self._cancels:
                self._cancels[each] = asyncio.create_task(_try_cancel(cancel, each))

    def reader_left(self) -> None:
        if not self._leaves_job:
            self.cancel()

    @property
    def _leaves_job(self) -> bool:
        return self.job is not None and not self._needs_us

    async def to_end(self, on_update: OnUpdate | None = None, *, output: bool = True) -> list[Task]:
        """The tasks once all have ended, in the order added.

        `on_update` gets the task as submitted and each update. The last has `update.task`.
        """
        share = min(MIB, max(_LEAST_OUTPUT, OUTPUT_IN_FLIGHT // max(1, len(self.tasks))))
        watchers = [
            asyncio.create_task(self._follow(task, on_update, share if output else 0))
            for task in self.tasks
        ]
        pages = []
        if self.job:
            replay = None if self.tasks else on_update
            pages.append(asyncio.create_task(self.job.to_end(replay, output=output)))
        try:
            await asyncio.gather(*watchers, *pages)
            return pages[0].result() if pages else [watcher.result() for watcher in watchers]
        finally:
            for each in (*watchers, *pages):
                each.cancel()

    async def _follow(self, task: Task, on_update: OnUpdate | None, max_output: int) -> Task:
        if on_update is None:
            task = await self._client.wait(task.id)
        else:
            async for update in self._client.watch(task.id, max_output=max_output):
                task = await announce_if_held_anew(self._client, task, update)
                if pending := on_update(task, update):
                    await pending
                task = update.task or task
        self._ended.add(task.id)
        return task

    def _on_signal(self, number: int, _: object) -> None:
        if self.interrupted or (number == signal.SIGTERM and self._leaves_job):
            raise KeyboardInterrupt
        self.interrupted = True
        self._loop.call_soon_threadsafe(self._give_up)

    def _give_up(self) -> None:
        self.cancel()
        with suppress(OSError):
            notice("Cancelling. Press Ctrl-C again to leave without waiting.")


async def _try_cancel(cancel: Callable[[str], Awaitable[object]], what: str) -> None:
    try:
        await cancel(what)
    except ConsortiumError as error:
        with suppress(OSError):
            notice(f"Cannot cancel {what}: {error}")


def exit_code(tasks: Sequence[Task]) -> int:
    return 0 if all(task.state is TaskState.SUCCEEDED for task in tasks) else FAILED


def print_if_ended(_: Task, update: Update) -> None:
    """The `on_update` of `--json`."""
    if update.task:
        print_json(update.task)
