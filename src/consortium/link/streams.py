"""A streamed payload as its reader sees it."""

import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import IO

from consortium.errors import LimitError
from consortium.protocol.limits import GIB, MAX_PIECE
from consortium.protocol.messages import Piece
from consortium.protocol.payload import PayloadError
from consortium.support.files import explained

MAX_SET_ASIDE = 1 * GIB
"""For each task: the unread rest of streams that it has moved past."""


class StreamShelf:
    """One nameless file that holds the parts of a task's streams that it has not read yet."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._size = self._unread = 0

    def put(self, data: bytes) -> int:
        """Returns the offset of the end of `data`."""
        if self._size + len(data) > MAX_SET_ASIDE:
            raise LimitError(
                f"more than {MAX_SET_ASIDE // GIB} GiB of streamed payloads were left unread; "
                "read a stream to its end before the next message"
            )
        with explained("set an unread stream aside"):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            self._file.seek(self._size)
            self._file.write(data)
        self._size += len(data)
        self._unread += len(data)
        return self._size

    def take(self, offset: int, size: int) -> bytes:
        if self._file is None:
            raise PayloadError("this payload's task has ended")
        self._file.seek(offset)
        data = self._file.read(size)
        self._unread -= size
        if not self._unread:
            self.close()
        return data

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
        self._file, self._size = None, 0


class IncomingStream:
    """Reads what was set aside first, then the pieces that are still on their way."""

    def __init__(
        self,
        shelf: StreamShelf,
        poll: Callable[[], Piece | None],
        wait: Callable[[float | None], Awaitable[None]],
    ) -> None:
        self._shelf, self._poll, self._wait = shelf, poll, wait
        self._shelved_end = self._shelved = 0
        self._error = ""
        self.arrived = False

    def __aiter__(self) -> "IncomingStream":
        return self

    async def __anext__(self) -> bytes:
        while True:
            if self._shelved:
                size = min(self._shelved, MAX_PIECE)
                self._shelved -= size
                return self._shelf.take(self._shelved_end - self._shelved - size, size)
            if self._error:
                raise PayloadError(f"the payload broke off: {self._error}")
            if self.arrived:
                raise StopAsyncIteration
            if (data := self._next()) is None:
                await self._wait(None)
            elif data:
                return data

    async def set_aside(self, deadline: float | None) -> None:
        """Move the rest to disk, to clear the way for the next message."""
        while not self.arrived:
            if (data := self._next()) is None:
                await self._wait(deadline)
            elif data:
                try:
                    self._shelved_end = self._shelf.put(data)
                except Exception as error:
                    self._error = str(error)  # So that the hole is never read as data.
                    raise
                self._shelved += len(data)

    def _next(self) -> bytes | None:
        if (piece := self._poll()) is None:
            return None
        self.arrived, self._error = piece.last, self._error or piece.error
        return b"" if self._error else piece.payload
