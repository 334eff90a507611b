"""Spills that any node can take up: the local file is only a copy of parts in the bucket."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path
from weakref import WeakValueDictionary

from sqlalchemy import exists, func

from consortium.protocol.messages import Item
from consortium.server.artifacts.local_io import write_at
from consortium.server.artifacts.parts import SPILL, SPILLED, Part, Parts, slices
from consortium.server.artifacts.spills import AWAITED, Spill, Spills
from consortium.server.store import schema
from consortium.support.files import explained

log = logging.getLogger("consortium.store")


class SharedSpill(Spill):
    def __init__(self, path: Path, parts: Parts, stored: list[Part]) -> None:
        super().__init__(path)
        self._parts = parts
        self._owner = SPILL + path.name
        self._stored = stored
        self._on_disk: asyncio.Future[None] | None = None

    async def keep(self, items: Sequence[Item]) -> None:
        first, last, size = self.first, self.last, self.size
        if self._stored and self._stored[-1].end > size:  # Its end was lost, or damaged.
            self._stored = await self._parts.cut(self._owner, size)
        # A thread cannot be cancelled, so `let_go` has to be able to wait for this one.
        self._on_disk = asyncio.create_task(asyncio.to_thread(self.append, items))
        await asyncio.shield(self._on_disk)
        try:
            self._stored += await self._parts.add(self._owner, slices(self.path, size, self.size))
        except BaseException:
            self.first, self.last, self.size = first, last, size
            raise

    def discard(self) -> None:
        self._drop_parts()
        super().discard()

    def close(self, writing: asyncio.Future[None] | None) -> None:
        if writing:
            # It could outlast a long outage, and then meet the spill of the task's late output.
            writing.cancel()
        if writing or self._stored:
            self._parts.empty(self._owner, self._stored)
            self._stored = []
        super().close(self._on_disk)

    async def start_over(self) -> None:
        self._drop_parts()
        self._on_disk = asyncio.create_task(super().start_over())
        await asyncio.shield(self._on_disk)

    async def let_go(self) -> None:
        if self._on_disk:
            await asyncio.wait([self._on_disk])
        self.delete()

    def _drop_parts(self) -> None:
        if stored := self._stored:
            self._stored = []
            self._parts.empty(self._owner, stored)


class SharedSpills(Spills):
    def __init__(self, folder: Path, parts: Parts) -> None:
        super().__init__(folder)
        self._parts = parts
        self._fetched: dict[str, list[Part]] = {}
        self._fetching: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def open(self, task_id: str) -> Spill:
        return SharedSpill(self.folder / task_id, self._parts, self._fetched.pop(task_id, []))

    async def fetch(self, task_id: str) -> None:
        path = self.folder / task_id
        async with self._fetching.setdefault(task_id, asyncio.Lock()):
            stored = await self._parts.listed(SPILL + task_id)
            self._fetched.pop(task_id, None)
            with explained(f"fetch the output of task {task_id}"):
                # One from when this node last held the task is out of date.
                path.unlink(missing_ok=True)
                if stored:
                    path.touch(0o600)
                    await self._download(stored, path)
                    self._fetched[task_id] = stored

    async def sweep(self) -> None:
        for task_id in [each for each in self._fetched if not (self.folder / each).exists()]:
            del self._fetched[task_id]
        task_of_part = func.substr(schema.parts.c.owner, len(SPILL) + 1)
        await self._parts.drop(SPILLED, ~exists().where(schema.tasks.c.id == task_of_part, AWAITED))

    async def _download(self, stored: list[Part], path: Path) -> None:
        size = 0
        for part in stored:
            data = await self._parts.bucket.get(part.key, 0, part.size)
            if part.start != size or len(data) < part.size:
                log.error("The output of task %s is missing from byte %d.", path.name, size)
                return
            await asyncio.to_thread(write_at, path, size, data)
            size = part.end
