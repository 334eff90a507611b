"""Send a file's last lines as payloads, and with `follow` whatever is added under its name."""

import os
import time
from collections.abc import Generator, Iterator
from contextlib import aclosing

from consortium.agent import TaskContext, handler
from consortium.errors import ConsortiumError
from consortium.support.display import printable
from consortium.support.transfer.names import host_path
from consortium.support.transfer.reading import MAX_MISSTATED, Source, reading
from consortium.support.transfer.threads import read_ahead

POLL_SECONDS = 0.1
_BLOCK = 256 * 1024
_REMEMBERED = 256

Found = bytes | str
"""Output, or a notice about the file. An idle thread yields b"", so that it can be stopped."""


@handler("tail")
async def tail(task: TaskContext) -> None:
    async with aclosing(read_ahead(_tail(task))) as findings:
        async for found in findings:
            if isinstance(found, str):
                await task.send(message=found)
            elif found:
                await task.send(payload=found)
    await task.send({"type": "end"})


class _Log(Source):
    _position = 0
    _last = b""

    def last_lines(self, lines: int) -> Iterator[bytes]:
        end = self._true_size()
        self._position = self._start_of_last(lines, end) if lines else end
        start = max(self._position - _REMEMBERED, 0)
        self._last = self._read_at(start, self._position - start)
        return self._read_to(end)

    def until_replaced(self) -> Iterator[Found]:
        while True:
            # Asked first, so that what was written before the change is still read.
            replaced = self._is_replaced()
            # By its size alone, a file that was truncated and has grown again would seem whole.
            if self._read_at(self._position - len(self._last), len(self._last)) != self._last:
                self._position, self._last = 0, b""
                yield f"{printable(self.path)} was truncated."
            yield from self._read_to(os.fstat(self.fd).st_size)
            if replaced:
                return
            yield b""
            time.sleep(POLL_SECONDS)

    def _is_replaced(self) -> bool:
        """Only by a file with something in it: until then, the writer may still be on ours."""
        try:
            status = os.stat(self.path)  # noqa: PTH116
        except FileNotFoundError:
            return False
        return status.st_size > 0 and not os.path.samestat(status, self.status)

    def _true_size(self) -> int:
        """A file in /proc or /sys states a wrong one."""
        if (size := self.status.st_size) and self._read_at(size - 1, 1):
            return size
        size = 0
        while block := self._read_at(size, _BLOCK):
            if (size := size + len(block)) > MAX_MISSTATED:
                raise ConsortiumError(f"{printable(self.path)} has no end that can be found.")
        return size

    def _start_of_last(self, lines: int, end: int) -> int:
        end -= 1  # A closing newline starts no line.
        while end > 0:
            start = max(end - _BLOCK, 0)
            block = self._read_at(start, end - start)
            if (count := block.count(b"\n")) >= lines:
                return start + len(block.rsplit(b"\n", lines)[0]) + 1
            lines, end = lines - count, start
        return 0

    def _read_to(self, end: int) -> Iterator[bytes]:
        while block := self._read_at(self._position, min(_BLOCK, max(end - self._position, 0))):
            self._position += len(block)
            self._last = (self._last + block[-_REMEMBERED:])[-_REMEMBERED:]
            yield block

    def _read_at(self, offset: int, size: int) -> bytes:
        os.lseek(self.fd, offset, os.SEEK_SET)
        return os.read(self.fd, size)


def _tail(task: TaskContext) -> Generator[Found, None, None]:
    path = host_path(task.arguments["path"])
    with reading(path):
        with _Log.open(path, task.policy) as log:
            yield from log.last_lines(task.arguments.get("lines", 10))
            if not task.arguments.get("follow"):
                return
            yield from log.until_replaced()
        while True:
            with _Log.open(path, task.policy) as log:
                yield f"{printable(path)} was replaced; following the new file."
                yield from log.until_replaced()
