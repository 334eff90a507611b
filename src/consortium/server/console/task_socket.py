"""A browser's socket to one task: output down, and a terminal's keys and size up.

Messages are JSON. The browser asks for each piece of output by offset once it has drawn the last,
so nothing piles up for a slow one, and a new socket goes on where the old one stopped.
"""

import asyncio
import logging
import re
from collections.abc import Coroutine
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct
from picows import WSCloseCode, WSFrame, WSListener, WSMsgType, WSTransport

from consortium.errors import ConsortiumError
from consortium.protocol import calls
from consortium.protocol.data import encode_data
from consortium.protocol.limits import KIB, MIB
from consortium.protocol.records import Cursor, Output
from consortium.server.access.caller import Session
from consortium.server.api.operations import SERVER_FAULT, Api
from consortium.support.ids import ID_PATTERN

TASK_SOCKET_PATH = re.compile(f"/tasks/({ID_PATTERN})/socket".encode())
PIECE = 256 * KIB
MAX_BEHIND = 2 * MIB
"""A browser that is further behind skips ahead, since its scrollback would not hold the rest."""
MAX_UNSENT_INPUT = 512
_KEEP_ALIVE_SECONDS = 1.0
_PAST_ALL_INPUT = 2**62

log = logging.getLogger("consortium.console")

_Cells = Annotated[int, Meta(ge=1, le=10_000)]


class Read(Struct, tag=True):
    stdout: calls.Offset
    stderr: calls.Offset


class Keys(Struct, tag=True):
    data: Annotated[bytes, Meta(max_length=16 * KIB)]


class Size(Struct, tag=True):
    cols: _Cells
    rows: _Cells


class Piece(Struct, tag=True):
    output: list[Output]
    next: Read
    skipped: int
    """Bytes left out after `output`."""
    behind: bool
    ended: bool


class Refusal(Struct, tag=True):
    message: str


_decode = msgspec.json.Decoder(Read | Keys | Size).decode


class TaskSocket(WSListener):
    _transport: WSTransport

    def __init__(self, api: Api, session: Session, task_id: str, open_: set["TaskSocket"]) -> None:
        self._api = api
        self._session = session
        self._task_id = task_id
        self._open = open_
        self._cursor = Cursor()
        self._input: asyncio.Queue[calls.InputMessage] = asyncio.Queue(MAX_UNSENT_INPUT)
        self._reading: asyncio.Task[None] | None = None
        self._typing: asyncio.Task[None] | None = None

    def on_ws_connected(self, transport: WSTransport) -> None:
        self._transport = transport
        self._open.add(self)
        self._session.streams.add(self.close)

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        if self not in self._open or frame.msg_type == WSMsgType.PONG:
            return
        if frame.msg_type != WSMsgType.TEXT:
            self.close()
            return
        try:
            self._receive(_decode(frame.get_payload_as_memoryview()))
        except (ValueError, RecursionError):
            self._refuse("The page sent a message that the server cannot read. Reload it.")
        except asyncio.QueueFull:
            self._refuse("The host is not reading its input, and the rest was not sent.")

    def on_ws_disconnected(self, transport: WSTransport) -> None:
        self._open.discard(self)
        self._session.streams.discard(self.close)
        for task in filter(None, (self._reading, self._typing)):
            task.cancel()

    def pause_writing(self) -> None:
        self._transport.underlying_transport.pause_reading()

    def resume_writing(self) -> None:
        self._transport.underlying_transport.resume_reading()

    def close(self) -> None:
        self._transport.send_close(WSCloseCode.OK)
        self._transport.disconnect()
        self.on_ws_disconnected(self._transport)

    def _receive(self, message: Read | Keys | Size) -> None:
        match message:
            case Read():
                if self._reading is None or self._reading.done():
                    self._reading = self._start(self._read(message))
                return
            case Keys():
                self._input.put_nowait(calls.InputMessage(b"", message.data))
            case Size():
                size = encode_data(msgspec.structs.asdict(message))
                self._input.put_nowait(calls.InputMessage(size, b""))
        self._typing = self._typing or self._start(self._forward_input())

    async def _read(self, wanted: Read) -> None:
        self._cursor.stdout, self._cursor.stderr = wanted.stdout, wanted.stderr
        while True:
            call = calls.WatchTask(self._task_id, self._cursor, PIECE)
            update = await self._api.perform(self._session, call)
            self._cursor = cursor = update.cursor
            if update.output or update.task:
                break
        full = {output.stream for output in update.output if len(output.data) == PIECE}
        skipped = await self._skip_ahead(full) if full else 0
        following = Read(cursor.stdout, cursor.stderr)
        self._send(Piece(update.output, following, skipped, bool(full), bool(update.task)))

    async def _skip_ahead(self, streams: set[str]) -> int:
        """A stream that fills a piece is an artifact of its name, which tells its size."""
        task = await self._api.perform(self._session, calls.GetTask(self._task_id))
        skipped = 0
        for artifact in task.artifacts:
            if artifact.name in streams:
                offset = getattr(self._cursor, artifact.name)
                if artifact.size - offset > MAX_BEHIND:
                    setattr(self._cursor, artifact.name, artifact.size - MAX_BEHIND // 2)
                    skipped += artifact.size - MAX_BEHIND // 2 - offset
        return skipped

    async def _forward_input(self) -> None:
        """Asks for the position each time, since another window may be typing too."""
        waiting: list[calls.InputMessage] = []
        while True:
            call = calls.SendInput(self._task_id, _PAST_ALL_INPUT, [])
            position = await self._api.perform(self._session, call)
            if position.closed:
                return
            if waiting:
                call = calls.SendInput(self._task_id, position.received, waiting)
                if (await self._api.perform(self._session, call)).received > position.received:
                    waiting = []
            else:
                with suppress(TimeoutError):
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        waiting = [await self._input.get()]

    def _start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        task.add_done_callback(self._report)
        return task

    def _report(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if isinstance(error, ConsortiumError):
            self._refuse(str(error))
        elif error:
            log.error("The socket of task %s failed", self._task_id, exc_info=error)
            self._refuse(SERVER_FAULT)

    def _refuse(self, message: str) -> None:
        if self in self._open:
            self._send(Refusal(message))
            self.close()

    def _send(self, message: Piece | Refusal) -> None:
        self._transport.send(WSMsgType.TEXT, msgspec.json.encode(message))
