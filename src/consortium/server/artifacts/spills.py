"""Output that a capability has read and not checkpointed, kept so that it can be acknowledged."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from sqlalchemy import or_

from consortium.link.item_file import ItemFile
from consortium.protocol.messages import Item
from consortium.server.store.schema import tasks
from consortium.support.files import make_private_folder

AWAITED = or_(tasks.c.finished_at.is_(None), tasks.c.late_from.is_not(None))
"""The tasks whose spill may yet be read."""


class Spill(ItemFile):
    async def keep(self, items: Sequence[Item]) -> None:
        """Add all of `items` durably, or raise and add none."""
        await asyncio.to_thread(self.append, items, sync=True)

    def discard(self) -> None:
        self.delete()

    def close(self, writing: asyncio.Future[None] | None) -> None:
        """`discard` for good, though a task may be `writing` it."""
        if writing and not writing.done():
            writing.add_done_callback(lambda _: self.delete())
        else:
            self.delete()

    async def start_over(self) -> None:
        """`discard`, for one that may be large."""
        await asyncio.to_thread(self.delete)

    async def let_go(self) -> None:
        """Free what the next holder does not need. This file is the only copy, so it stays."""


class Spills:
    """A single server's: a file for each task."""

    def __init__(self, folder: Path) -> None:
        make_private_folder(folder)
        self.folder = folder

    def open(self, task_id: str) -> Spill:
        return Spill(self.folder / task_id)

    async def fetch(self, task_id: str) -> None:
        """Bring here what other nodes spilled. Call it only while no line here has the task."""

    async def sweep(self) -> None:
        """Remove what is kept outside the folder for tasks that are done with it."""
