"""What the agent keeps on disk so that nothing runs twice and no result is lost.

journal/mark            the highest launch number taken; synced before its handler starts
journal/spool/N-ID      a task's output that the server has not acknowledged; never synced
"""

import os
import struct
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

from consortium.errors import ConsortiumError
from consortium.link.item_file import ItemFile
from consortium.protocol.channel import Backlog
from consortium.protocol.limits import GIB
from consortium.protocol.messages import Item
from consortium.support.files import explained, make_private_folder, write_private
from consortium.support.worker import Worker

JOURNAL_FOLDER = "journal"
SPOOL_QUOTA = 1 * GIB

# Overwritten in place: it fits in one sector, and needs no new block on a full disk.
_MARK = struct.Struct("<QI")
_sync = getattr(os, "fdatasync", os.fsync)


class Journal:
    def __init__(
        self, agent_folder: Path, spool_quota: int = SPOOL_QUOTA, worker: Worker | None = None
    ) -> None:
        """A `worker` is shared with other journals, and its owner closes it."""
        self.spool_folder = agent_folder / JOURNAL_FOLDER / "spool"
        self.spool_free = spool_quota
        make_private_folder(self.spool_folder.parent)
        make_private_folder(self.spool_folder)
        path = agent_folder / JOURNAL_FOLDER / "mark"
        if not path.exists():
            write_private(path, _pack(0))
        with explained(f"open {path}"):
            stored = path.read_bytes()
            self.mark = int.from_bytes(stored[:8], "little")
            if stored != _pack(self.mark):
                raise ConsortiumError(
                    f"{path} is damaged. Delete it: tasks that this agent had started will end "
                    "as interrupted."
                )
            self._file = path.open("r+b", buffering=0)
        self._worker = worker or Worker("journal")
        self._owns_worker = worker is None
        self._waiting: list[Callable[[Exception | None], None]] = []
        self._syncing = False

    def take(self, number: int, synced: Callable[[Exception | None], None]) -> None:
        """Raise the mark, and call back once it is on disk. Numbers that gather share a sync."""
        self.mark = number
        self._waiting.append(synced)

    def sync(self) -> None:
        if self._syncing or not self._waiting:
            return
        self._syncing = True
        record, waiting, self._waiting = _pack(self.mark), self._waiting, []

        def write() -> None:
            self._file.seek(0)
            self._file.write(record)
            _sync(self._file.fileno())

        def done(error: Exception | None) -> None:
            self._syncing = False
            self.sync()
            for callback in waiting:
                callback(error)

        self._worker.submit(write, done)

    def spooled_tasks(self) -> Iterator[tuple[int, str]]:
        """The number and id of each task that an earlier run of the agent left output of."""
        for path in self.spool_folder.iterdir():
            number, _, task_id = path.name.partition("-")
            if number.isdecimal():
                yield int(number), task_id

    def close(self) -> None:
        self._waiting.clear()
        if self._owns_worker:
            self._worker.close()
        self._file.close()


class SpooledBacklog(Backlog):
    """A backlog whose older part is in the spool, and whose newer part is in memory."""

    __slots__ = ("_current", "_journal", "_name", "_reader", "file")

    def __init__(self, journal: Journal, number: int, task_id: str) -> None:
        super().__init__()
        self._journal = journal
        self._name = number, task_id
        self.file: ItemFile | None = None
        self._reader: Iterator[Item] | None = None
        self._current: Item | None = None

    def recover(self) -> Item | None:
        """Take up an earlier run's spool file, and return its last item."""
        file = self._open()
        last = file.recover()
        self._journal.spool_free -= file.size
        return last

    def persist(self) -> None:
        """Move what is in memory to the spool. On a full disk it stays where it is."""
        if not self.items:
            return
        file = self._open()
        before = file.size
        try:
            file.append(self.items)
        except OSError:
            return
        self._journal.spool_free -= file.size - before
        self.items.clear()
        self.size = 0
        self._reader = None

    def get(self, seq: int) -> Item:
        if self.file is None or seq > self.file.last:
            return super().get(seq)
        if self._current is None or self._current.seq != seq:
            if self._reader is None or self._current is None or self._current.seq != seq - 1:
                self._reader = self.file.read(after=seq - 1)
            self._current = next(self._reader)
            if seq == self.file.last:
                self._reader = None
        return self._current

    def drop_through(self, seq: int) -> None:
        if self.file is not None and seq >= self.file.last:
            self.delete_file()
        super().drop_through(seq)

    def delete_file(self) -> None:
        if self.file is not None:
            self._reader = self._current = None
            self._journal.spool_free += self.file.size
            self.file.delete()
            self.file = None

    def _open(self) -> ItemFile:
        if self.file is None:
            self.file = ItemFile(self._journal.spool_folder / "{}-{}".format(*self._name))
        return self.file


def _pack(mark: int) -> bytes:
    return _MARK.pack(mark, zlib.crc32(mark.to_bytes(8, "little")))
