"""Drops a connection on which nothing arrives, sooner than the heartbeat it was opened with.

picows fixes its own time limits before the peer has said a word, and reports only whole frames.
On a slow link one frame can take many heartbeats, so this listens beneath it, to the bytes.
"""

import asyncio
from collections.abc import Callable
from typing import Any

# Looks are counted, not seconds, so that a stall of our own loop is not blamed on the peer.
_SILENT_LOOKS = 4


class SilenceWatch(asyncio.BufferedProtocol):
    def __init__(
        self, transport: asyncio.BaseTransport, seconds: float, on_silence: Callable[[], None]
    ) -> None:
        self._inner: Any = transport.get_protocol()
        self._interval = seconds / _SILENT_LOOKS
        self._on_silence = on_silence
        self._looks = 0
        self._look()
        transport.set_protocol(self)

    def get_buffer(self, sizehint: int) -> Any:
        return self._inner.get_buffer(sizehint)

    def buffer_updated(self, nbytes: int) -> None:
        self._looks = 0
        self._inner.buffer_updated(nbytes)

    def eof_received(self) -> Any:
        return self._inner.eof_received()

    def pause_writing(self) -> None:
        self._inner.pause_writing()

    def resume_writing(self) -> None:
        self._inner.resume_writing()

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        self._inner.connection_lost(exc)

    def _look(self) -> None:
        self._looks += 1
        if self._looks > _SILENT_LOOKS:
            self._on_silence()
        else:
            self._timer = asyncio.get_running_loop().call_later(self._interval, self._look)
