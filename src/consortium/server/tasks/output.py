"""A task's live output. Watchers read it by offset, so a slow one holds nothing up."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

from consortium.errors import ConsortiumError
from consortium.protocol.data import mask, secret_start
from consortium.protocol.limits import KIB
from consortium.server.artifacts.service import derive_id
from consortium.server.tasks.artifacts import TaskArtifacts, TaskArtifactWriter
from consortium.server.tasks.stored import Stream
from consortium.support.signals import Signal

STREAMS = ("stdout", "stderr")
INLINE_LIMIT = 256 * KIB


class TaskOutput:
    """A stream stays in memory while it is small. Past that it is an artifact, from its start."""

    def __init__(
        self, task_id: str, secrets: Sequence[str], artifacts: TaskArtifacts, changed: Signal
    ) -> None:
        self.inline: dict[str, bytearray] = {}
        self.overflowed: dict[str, TaskArtifactWriter] = {}
        self.streams: dict[str, Stream] = {}
        """Filled by `close`."""
        self.withheld: dict[str, bytes] = {}
        """The end of each stream, while the next write may yet make a secret of it."""
        self._task_id = task_id
        self._secrets = secrets
        self._artifacts = artifacts
        self._changed = changed

    async def write(self, name: str, data: bytes) -> None:
        if name not in STREAMS:
            raise ValueError(f"the stream must be 'stdout' or 'stderr', not {name!r}")
        if self._secrets:
            data = mask(self.withheld.get(name, b"") + data, self._secrets)
            start = secret_start(data, self._secrets)
            data, self.withheld[name] = data[:start], data[start:]
        await self._add(name, data)

    async def _add(self, name: str, data: bytes) -> None:
        if self._artifacts.closed:
            return
        # Watchers run only after the bytes are counted, which is before any pause below.
        self._changed.notify()
        if name not in self.overflowed:
            held = self.inline.setdefault(name, bytearray())
            if len(held) + len(data) <= INLINE_LIMIT:
                held += data
                return
            self._overflow(name)
        await self.overflowed[name].write(data)

    def restore(self, inline: dict[str, bytes]) -> None:
        """After a restart, once the task's artifacts are open again."""
        for name in STREAMS:
            writer = self._artifacts.writers.get(self._id(name))
            if name in inline and not (writer and writer.size):
                self.inline[name] = bytearray(inline[name])
            if writer:
                self._overflow(name)

    async def close(self, read: Callable[[str, int, int], Awaitable[bytes]]) -> None:
        """Store what text cannot hold exactly. If that fails, `streams` still has what it can."""
        faults: list[ConsortiumError] = []
        for name, end in self.withheld.items():
            if end:
                with _noted_in(faults):
                    await self._add(name, end)
        for name, held in list(self.inline.items()):
            self.streams[name] = Stream(held.decode(errors="replace"), len(held))
        for name, held in list(self.inline.items()):
            if self.streams[name].text.encode() != held:
                self._overflow(name)
        for name, writer in self.overflowed.items():
            with _noted_in(faults):
                await writer.close()
            start = await read(writer.id, 0, INLINE_LIMIT)
            self.streams[name] = Stream(start.decode(errors="replace"), writer.size, writer.id)
        if faults:
            raise faults[0]

    def _overflow(self, name: str) -> None:
        writer = self._artifacts.open(self._id(name), name)
        writer.growing.append(bytes(self.inline.get(name, b"")))
        self.inline.pop(name, None)
        self.overflowed[name] = writer

    def _id(self, name: str) -> str:
        return derive_id(self._task_id, "output", name)


@contextmanager
def _noted_in(faults: list[ConsortiumError]) -> Iterator[None]:
    try:
        yield
    except ConsortiumError as error:
        faults.append(error)
