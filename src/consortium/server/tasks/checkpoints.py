"""Stores a running task's checkpoints, one at a time. A newer one overtakes one that waits."""

import asyncio
from collections.abc import Callable

from consortium.errors import ConsortiumError
from consortium.server.store import statements
from consortium.server.store.writer import Writer
from consortium.server.tasks.artifacts import TaskArtifacts
from consortium.server.tasks.line import CapabilityLine
from consortium.server.tasks.stored import Checkpoint, pack
from consortium.support.futures import settle


class Checkpointer:
    def __init__(
        self,
        writer: Writer,
        line: CapabilityLine,
        artifacts: TaskArtifacts,
        seal: Callable[[bytes], bytes],
        stored: Callable[[Checkpoint], None],
    ) -> None:
        self._writer = writer
        self._line = line
        self._artifacts = artifacts
        self._seal = seal
        self._stored = stored
        self._next: Checkpoint | None = None
        self._waiters: list[asyncio.Future[None]] = []
        self._storing: asyncio.Task[None] | None = None
        self._fault: ConsortiumError | None = None

    def submit(self, checkpoint: Checkpoint) -> asyncio.Future[None]:
        if self._fault:
            raise self._fault
        self._next = checkpoint
        waiter: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if self._storing is None:
            self._line.checkpointing = True
            self._storing = asyncio.create_task(self._store_all())
        return waiter

    def cancel(self) -> None:
        """The task is ending, and its last commit must not be followed by a checkpoint."""
        if self._storing:
            self._storing.cancel()

    async def _store_all(self) -> None:
        try:
            while checkpoint := self._next:
                self._next, waiters, self._waiters = None, self._waiters, []
                try:
                    await self._store(checkpoint)
                except ConsortiumError as error:
                    self._fault = error
                for waiter in waiters:
                    settle(waiter, self._fault)
        finally:
            self._storing = None
            self._line.checkpointing = False
            self._line.changed.notify()

    async def _store(self, checkpoint: Checkpoint) -> None:
        line = self._line
        # What was sent before a checkpoint is never sent again, so the agent must have it.
        while line.inbox.end is None and not (
            line.confirmed and line.outbox.acked >= checkpoint.sent
        ):
            if line.checkpointing and line.outbox.sent < checkpoint.sent:
                # The handler may take no input until its output is acknowledged.
                line.checkpointing = False
                line.changed.notify()
            await line.changed.wait()
        line.checkpointing = True
        for artifact_id, size in checkpoint.artifacts.items():
            await self._artifacts.writers[artifact_id].growing.sync(size)
        row = {"where": line.task_id, "checkpoint": self._seal(pack(checkpoint))}
        self._writer.write(statements.CHECKPOINT_TASK, row)
        await self._writer.synced()
        line.checkpointed(checkpoint.read)
        self._stored(checkpoint)
