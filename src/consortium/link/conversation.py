"""One end of a task's conversation: whole messages in and out, over a link that may be cut.

The capability's end and the handler's end are both this class. They differ in when they
acknowledge, and in what they do while the link is down.
"""

import asyncio
from collections.abc import AsyncIterable
from pathlib import Path

from msgspec.structs import replace

from consortium.errors import LimitError, ProtocolError
from consortium.link.socket import MessageSocket
from consortium.link.streams import IncomingStream, StreamShelf
from consortium.protocol.channel import Inbox, Outbox
from consortium.protocol.data import describe_error
from consortium.protocol.frames import LEAST_BULK, STAND_IN
from consortium.protocol.limits import FIRST_WINDOW, KIB, MAX_PAYLOAD, MAX_PIECE, MAX_WINDOW, MIB
from consortium.protocol.messages import End, Flow, Form, Item, Message, Piece
from consortium.protocol.payload import Bytes, Payload, PayloadSource, as_payload
from consortium.support.signals import Signal

# Items larger than this wait while the socket is congested; smaller ones overtake them.
_BULK = 4 * KIB
# A sender or reader that never has to wait still lets the loop run, after this much.
_TURN = 64 * KIB
_NEAR_CREDIT = 3 * MIB


class Conversation:
    def __init__(self, number: int, outbox: Outbox, inbox: Inbox, scratch: Path) -> None:
        self.number = number
        self.outbox = outbox
        self.inbox = inbox
        self.socket: MessageSocket | None = None
        self.changed = Signal()
        self.read_through = inbox.received
        """The last item of the last message that was read to its end."""
        self._scratch = scratch
        self._shelf: StreamShelf | None = None
        self._stream: IncomingStream | None = None
        self._split: tuple[Message, bytearray] | None = None
        self._reading = self._streaming_out = False
        self._turn = 0

    def closed_error(self) -> BaseException | None:
        """What a reader gets rather than wait, once the peer will send no more."""
        raise NotImplementedError

    def room_error(self) -> BaseException | None:
        """What a sender gets rather than wait, once the peer will read no more."""
        return self.closed_error()

    def has_room(self) -> bool:
        return self.outbox.has_room

    async def give_way(self) -> None:
        """Let others run, between the items of a transfer."""
        await asyncio.sleep(0)

    # The link's side.

    def attach(self, socket: MessageSocket, peer: Flow | None = None) -> None:
        """Carry on over a new link, from where `peer` got to."""
        if peer is not None:
            self.outbox.resume(peer)
            socket.send(self.inbox.flow(self.number))
        self.socket = socket
        self.transmit()

    def detach(self) -> None:
        self.socket = None
        self.changed.notify()

    def on_item(self, item: Item) -> None:
        self.inbox.accept(item)
        self.changed.notify()

    def on_flow(self, flow: Flow) -> None:
        self.outbox.update(flow)
        self.transmit()

    def send_flow(self) -> None:
        if socket := self.socket:
            # What a short link has in flight only queues, ahead of other tasks' messages.
            near = self.inbox.window > FIRST_WINDOW and not socket.is_far()
            socket.send(self.inbox.flow(self.number, _NEAR_CREDIT if near else MAX_WINDOW))

    def transmit(self) -> None:
        outbox = self.outbox
        while (socket := self.socket) and (item := outbox.peek()):
            if socket.congested and item.cost > _BULK:
                socket.when_writable(self.transmit)
                break
            outbox.mark_sent(item)
            if not isinstance(item, End) and item.payload and len(item.payload) >= LEAST_BULK:
                socket.send(replace(item, payload=STAND_IN), item.payload)
            else:
                socket.send(item)
        self.changed.notify()

    def release(self) -> None:
        self.inbox.release()
        if self._shelf:
            self._shelf.close()

    # Sending.

    @property
    def mid_stream(self) -> bool:
        return self._streaming_out or (self._stream is not None and not self._stream.arrived)

    async def wait_for_room(self) -> None:
        """Once this returns, the next `send` queues its message before it can pause."""
        await self._wait_for_room(behind_stream=True)

    async def send(self, success: bool, text: str, data: bytes, source: PayloadSource) -> None:
        body: bytes | Payload | None = source if type(source) is bytes else as_payload(source)
        if isinstance(body, Payload) and not body.is_streamed:
            body = body.data
        if isinstance(body, bytes) and len(body) > MAX_PAYLOAD:
            raise _too_large()
        if self._turn >= _TURN or self._streaming_out or not self.has_room():
            await self.wait_for_room()
        if isinstance(body, Payload):
            self.push(Message(self.number, 0, success, text, data, None, Form.STREAMED))
            await self._send_stream(body)
        elif body is None or len(body) <= MAX_PIECE:
            self.push(Message(self.number, 0, success, text, data, body, Form.WHOLE))
        else:
            # Queued at once, so that a timeout cannot leave half a message.
            self.push(Message(self.number, 0, success, text, data, None, Form.SPLIT))
            for start in range(0, len(body), MAX_PIECE):
                end = start + MAX_PIECE
                self.push(Piece(self.number, 0, body[start:end], end >= len(body)))

    def push(self, item: Item) -> None:
        self._turn += item.cost
        self.outbox.push(item)
        self.transmit()

    async def _wait_for_room(self, *, behind_stream: bool) -> None:
        await self._take_turns()
        while (behind_stream and self._streaming_out) or not self.has_room():
            if error := self.room_error():
                raise error
            await self.changed.wait()
            await self.give_way()
        self._turn = 0

    async def _send_stream(self, chunks: AsyncIterable[bytes]) -> None:
        self._streaming_out = True
        problem = ""
        try:
            async for chunk in chunks:
                if not isinstance(chunk, Bytes):
                    raise TypeError(f"a streamed payload yields bytes, not {type(chunk).__name__}")
                for start in range(0, len(chunk), MAX_PIECE):
                    await self._wait_for_room(behind_stream=False)
                    self.push(Piece(self.number, 0, bytes(chunk[start : start + MAX_PIECE]), False))
        except BaseException as error:
            problem = describe_error(error)
            raise
        finally:
            self.end_stream(problem)

    def end_stream(self, problem: str) -> None:
        """End the streamed payload that is being sent, if one is. A `problem` breaks it off."""
        if self._streaming_out:
            self._streaming_out = False
            self.push(Piece(self.number, 0, b"", True, problem))

    # Receiving.

    async def recv(self, deadline: float | None) -> tuple[Message, Payload | None]:
        """The next message. A timeout or a cancellation loses nothing."""
        if self._reading:
            raise RuntimeError("two coroutines are receiving at once; a task has one reader")
        self._reading = True
        try:
            if self._turn >= _TURN:
                await self._take_turns()
            if self._stream:
                await self._stream.set_aside(deadline)
                self._stream = None
            while self._split is None:
                if (item := self.take()) is None:
                    await self._wait_for_item(deadline)
                elif type(item) is not Message:
                    raise ProtocolError("a message is malformed: a piece came with no message")
                elif item.form is Form.WHOLE:
                    self.read_through = item.seq
                    return item, None if item.payload is None else Payload(item.payload)
                elif item.form is Form.STREAMED:
                    self._shelf = self._shelf or StreamShelf(self._scratch)
                    self._stream = IncomingStream(self._shelf, self._piece, self._wait_for_item)
                    return item, Payload(self._stream)
                else:
                    self._split = item, bytearray()
            return await self._join(*self._split, deadline)
        finally:
            self._reading = False

    def take(self) -> Item | None:
        if not self.inbox.items:
            return None
        item = self.inbox.take()
        self._turn += item.cost
        if self.inbox.owes_credit:
            self.send_flow()
        return item

    def _piece(self) -> Piece | None:
        item = self.take()
        if item is not None and type(item) is not Piece:
            raise ProtocolError("a message is malformed: its payload has no end")
        if item is not None and item.last:
            self.read_through = item.seq
        return item

    async def _join(
        self, message: Message, joined: bytearray, deadline: float | None
    ) -> tuple[Message, Payload]:
        while True:
            if (piece := self._piece()) is None:
                await self._wait_for_item(deadline)
                continue
            joined += piece.payload
            if len(joined) > MAX_PAYLOAD:
                raise _too_large()
            if piece.last:
                self._split = None
                return message, Payload(joined)

    async def _wait_for_item(self, deadline: float | None) -> None:
        if error := self.closed_error():
            raise error
        self._turn = 0
        await self.changed.wait(deadline)
        if self.inbox.items and self.inbox.items[0].cost >= _TURN:
            await self.give_way()

    async def _take_turns(self) -> None:
        if self._turn >= _TURN:
            self._turn = 0
            await self.give_way()


def _too_large() -> LimitError:
    return LimitError(
        f"a payload in memory is limited to {MAX_PAYLOAD // MIB} MiB; "
        "send an async iterable to stream it"
    )
