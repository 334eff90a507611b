"""Sees a command's tasks to their end, and cancels them if the operator gives up."""

import asyncio
import signal
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, Self

from consortium.client import AsyncClient, Task, TaskState, Update
from consortium.errors import ConsortiumError
from consortium.protocol.limits import KIB, MIB
from consortium.support.command_line import FAILED, notice

OUTPUT_IN_FLIGHT = 8 * MIB
"""Shared between the tasks that are watched, so that memory does not grow with the fleet."""
_LEAST_OUTPUT = 4 * KIB
_PARTING_SECONDS = 2.0

OnUpdate = Callable[[Task, Update], Awaitable[None] | None]


class Watch:
    """Enter it before submitting, so that no signal falls between a task's start and its watch.

        async with Watch(client) as watch:
            watch.add(await client.submit_many(target, "ping"))
            return exit_code(await watch.to_end(on_update))

    The first Ctrl-C or SIGTERM cancels the tasks, whose ends then arrive as usual. The second
    leaves at once. An error that leaves the block, such as a closed pipe, cancels them too.
    """

    def __init__(self, client: AsyncClient) -> None:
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
        if isinstance(error, Exception):
            self.cancel()
            if self._cancels:
                await asyncio.wait(self._cancels.values(), timeout=_PARTING_SECONDS)
        for cancel in self._cancels.values():
            cancel.cancel()

    def add(self, tasks: Iterable[Task]) -> None:
        self.tasks += tasks
        if self.interrupted:
            self.cancel()

    def cancel(self) -> None:
        for task in self.tasks:
            if task.id not in self._ended and task.id not in self._cancels:
                self._cancels[task.id] = asyncio.create_task(self._cancel(task))

    async def to_end(self, on_update: OnUpdate | None = None, *, output: bool = True) -> list[Task]:
        """The tasks once all have ended, in the order added.

        `on_update` gets the task as submitted and each update. The last has `update.task`.
        """
        share = min(MIB, max(_LEAST_OUTPUT, OUTPUT_IN_FLIGHT // max(1, len(self.tasks))))
        watchers = [
            asyncio.create_task(self._follow(task, on_update, share if output else 0))
            for task in self.tasks
        ]
        try:
            return await asyncio.gather(*watchers)
        finally:
            for watcher in watchers:
                watcher.cancel()

    async def _follow(self, task: Task, on_update: OnUpdate | None, max_output: int) -> Task:
        if on_update is None:
            task = await self._client.wait(task.id)
        else:
            async for update in self._client.watch(task.id, max_output=max_output):
                if pending := on_update(task, update):
                    await pending
                task = update.task or task
        self._ended.add(task.id)
        return task

    async def _cancel(self, task: Task) -> None:
        try:
            await self._client.cancel(task.id)
        except ConsortiumError as error:
            with suppress(OSError):
                notice(f"Cannot cancel task {task.id} on {task.agent}: {error}")

    def _on_signal(self, *_: object) -> None:
        if self.interrupted:
            raise KeyboardInterrupt
        self.interrupted = True
        self._loop.call_soon_threadsafe(self._give_up)

    def _give_up(self) -> None:
        self.cancel()
        with suppress(OSError):
            notice("Cancelling. Press Ctrl-C again to leave without waiting.")


def exit_code(tasks: Sequence[Task]) -> int:
    return 0 if all(task.state is TaskState.SUCCEEDED for task in tasks) else FAILED
