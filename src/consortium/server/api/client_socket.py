"""One SDK connection, on which many calls are in flight at once."""

import asyncio
import logging
from functools import reduce
from operator import or_
from typing import Any

import msgspec

from consortium.errors import ConsortiumError, InvalidRequestError, LimitError
from consortium.link.socket import QUICK_HEARTBEAT_SECONDS, MessageSocket
from consortium.protocol.calls import Call, Reply, Request, without_bulk
from consortium.protocol.complaints import invalid
from consortium.protocol.data import clean_text
from consortium.protocol.frames import FrameDecoder
from consortium.server.access.caller import Session
from consortium.server.api.operations import MAX_ERROR, SERVER_FAULT, Api

MAX_CALLS = 50_000

_decode_call = msgspec.msgpack.Decoder(reduce(or_, [None, *Call.__subclasses__()])).decode

log = logging.getLogger("consortium.api")


def decode_call(encoded: msgspec.Raw) -> Call[Any] | None:
    try:
        call: Call[Any] | None = _decode_call(encoded)
    except RecursionError:
        raise InvalidRequestError("The call is nested too deeply.") from None
    except (ValueError, TypeError, OverflowError) as error:
        raise invalid(error) from None
    return call


class ClientSocket(MessageSocket):
    decoder = FrameDecoder(Request)
    heartbeat = QUICK_HEARTBEAT_SECONDS

    def __init__(self, api: Api, session: Session, open_: set["ClientSocket"]) -> None:
        super().__init__()
        self._api = api
        self._session = session
        self._open = open_
        self._calls: dict[int, asyncio.Task[None]] = {}

    def on_open(self) -> None:
        self._open.add(self)
        self._session.streams.add(self.close)

    def on_message(self, message: Request) -> None:
        try:
            call = decode_call(message.call)
        except InvalidRequestError as error:
            return self._refuse(message.id, error)
        if earlier := self._calls.pop(message.id, None):
            earlier.cancel()
        if len(self._calls) >= MAX_CALLS:
            limit = LimitError(f"A client has at most {MAX_CALLS:,} calls in flight.")
            return self._refuse(message.id, limit)
        if call is not None:
            self._calls[message.id] = self._loop.create_task(self._answer(message.id, call))
        return None

    def on_closed(self) -> None:
        self._open.discard(self)
        self._session.streams.discard(self.close)
        # In the next turn, so that a call which has arrived is begun before it is given up.
        for call in self._calls.values():
            self._loop.call_soon(call.cancel)

    def pause_writing(self) -> None:
        """A client that reads no replies gets to make no more calls."""
        super().pause_writing()
        if self.transport:
            self.transport.underlying_transport.pause_reading()

    def resume_writing(self) -> None:
        super().resume_writing()
        if self.transport:
            self.transport.underlying_transport.resume_reading()

    async def _answer(self, call_id: int, call: Call[Any]) -> None:
        try:
            result, bulk = without_bulk(await self._api.perform(self._session, call))
            self.send(Reply(call_id, "", result), bulk)
        except ConsortiumError as error:
            self._refuse(call_id, error)
        except Exception:  # The client must not be left waiting.
            log.exception("The call %s failed", type(call).__name__)
            self._refuse(call_id, ConsortiumError(SERVER_FAULT))
        self._calls.pop(call_id, None)

    def _refuse(self, call_id: int, error: ConsortiumError) -> None:
        self.send(Reply(call_id, error.code, clean_text(str(error)[:MAX_ERROR])))
