"""A WebSocket frame is one MessagePack array of messages, so a burst costs one write."""

import os
from typing import Any

import msgspec

from consortium.errors import ProtocolError
from consortium.protocol.limits import KIB

HEADROOM = 16
"""Left free before a frame, for the WebSocket header to be written in place."""
LEAST_BULK = 64 * KIB
"""Bytes of this length are not copied into a frame, which is written around them instead."""
STAND_IN = os.urandom(16)
"""Holds their place in the message. It never leaves the process, so no other text can match it."""
_ENCODED_STAND_IN = msgspec.msgpack.encode(STAND_IN)
_ARRAY32, _BIN32 = 0xDD, b"\xc6"
_EMPTY = bytes(HEADROOM) + bytes([_ARRAY32, 0, 0, 0, 0])
_encode_into = msgspec.msgpack.Encoder().encode_into


class FrameBuilder:
    __slots__ = ("_buffer", "count")

    def __init__(self) -> None:
        self._buffer = bytearray(_EMPTY)
        self.count = 0

    def add(self, message: object) -> int:
        """Append a message, and return the frame's size so far."""
        buffer = self._buffer
        before = len(buffer)
        try:
            _encode_into(message, buffer, before)
        except BaseException:
            del buffer[before:]
            raise
        self.count += 1
        return len(buffer)

    def take(self) -> bytearray:
        """The finished frame, which starts at `HEADROOM`."""
        frame, self._buffer = self._buffer, bytearray(_EMPTY)
        frame[HEADROOM + 1 : HEADROOM + 5] = self.count.to_bytes(4)
        self.count = 0
        return frame

    def take_around(self, bulk: bytes) -> tuple[bytearray, bytearray]:
        """What goes before `bulk` and what goes after, in a frame that holds `STAND_IN`."""
        frame = self.take()
        start = frame.rindex(_ENCODED_STAND_IN)
        before = frame[HEADROOM:start] + _BIN32 + len(bulk).to_bytes(4)
        return before, frame[start + len(_ENCODED_STAND_IN) :]


class FrameDecoder:
    def __init__(self, messages: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(list[messages]).decode

    def decode(self, frame: bytes | memoryview) -> list[Any]:
        try:
            return self._decode(frame)
        except RecursionError:
            raise ProtocolError("a message is nested too deeply") from None
        except (ValueError, TypeError, OverflowError) as error:
            raise ProtocolError(f"a message is malformed: {str(error)[:200]}") from None
