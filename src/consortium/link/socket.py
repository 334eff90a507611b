"""A WebSocket that carries typed messages. All that one turn of the loop sends is one frame."""

import asyncio
import math
import socket
import ssl
import struct
import time
from collections.abc import Callable
from socket import gaierror
from typing import Any, ClassVar, TypeVar
from urllib.parse import urlsplit

import picows
from picows import WSCloseCode, WSFrame, WSListener, WSMsgType, WSTransport

from consortium.errors import ProtocolError, UnreachableError, error_from_code
from consortium.link.silence import SilenceWatch
from consortium.link.tcp import dialled_socket
from consortium.protocol.frames import HEADROOM, FrameBuilder, FrameDecoder
from consortium.protocol.limits import KIB
from consortium.protocol.messages import VERSION, VERSION_HEADER
from consortium.support.tls import BUFFER_OPTIONS, explain_tls_error

HEARTBEAT_SECONDS = 10.0
"""A silent peer is pinged after this long, and dropped after as long again."""
QUICK_HEARTBEAT_SECONDS = 3.0
"""For a client that has another address to go to."""
CONNECT_SECONDS = 10.0
ERROR_HEADER = "Consortium-Error"
# Of a heartbeat. On a slow link a ping waits too long behind a transfer to be answered in time,
# so each end also says unasked that it is there.
_PULSE_SHARE = 0.8
_FAR_SECONDS = 0.015
_TIMING = struct.Struct("<d")
_TIMING_EVERY_SECONDS = 0.25
_FULL_FRAME = 64 * KIB
_LINGER_SECONDS = 0.02
# The system takes a whole piece in one go, and a ping waits behind little more than that.
_UNSENT_IN_SYSTEM = 1536 * KIB
_UNSENT_IN_PROCESS = 256 * KIB
_FAULTS = (WSCloseCode.PROTOCOL_ERROR, WSCloseCode.MESSAGE_TOO_BIG)


class HandshakeClosedError(UnreachableError):
    """All that a client hears of a server that refuses its certificate."""

    def __init__(self) -> None:
        super().__init__("it closed the connection during the handshake")


class MessageSocket(WSListener):
    decoder: ClassVar[FrameDecoder]
    heartbeat = HEARTBEAT_SECONDS

    def __init__(self) -> None:
        self.transport: WSTransport | None = None
        self.peer = ""
        """The other end's IP address."""
        self.congested = False
        self.fault: str | None = None
        """The breach of protocol for which one end dropped the connection."""
        self._loop = asyncio.get_running_loop()
        self._frame = FrameBuilder()
        self._flush_due = self._lingering = False
        self._round_trip = math.inf
        self._timed_from = -math.inf
        self._blocked: dict[Callable[[], None], None] = {}

    def on_open(self) -> None:
        pass

    def on_message(self, message: Any) -> None:
        """Raise ProtocolError to drop the peer."""
        raise NotImplementedError

    def on_closed(self) -> None:
        pass

    def send(self, message: object, bulk: bytes = b"") -> None:
        """`bulk` is what belongs where the message has `STAND_IN`."""
        size = self._frame.add(message)
        if bulk:
            self._flush_around(bulk)
        elif size >= _FULL_FRAME:
            self.flush()
        elif not self._flush_due:
            self._flush_due = True
            self._loop.call_soon(self.flush)

    def send_eventually(self, message: object) -> None:
        """Send with the next frame, sparing the peer a wake-up for this message alone."""
        self._frame.add(message)
        if not self._lingering:
            self._lingering = True
            self._loop.call_later(_LINGER_SECONDS, self._stop_lingering)

    def flush(self) -> None:
        self._flush_due = False
        if self._frame.count:
            frame = self._frame.take()
            if self.transport and not self.transport.underlying_transport.is_closing():
                self.transport.send_reuse_external_bytearray(WSMsgType.BINARY, frame, HEADROOM)

    def is_far(self) -> bool:
        """Whether a round trip is known to take long. Asking keeps it being timed.

        The quickest counts, since a ping may wait behind a transfer, or go unanswered during one.
        """
        now = time.perf_counter()
        if self.transport and now - self._timed_from >= _TIMING_EVERY_SECONDS:
            self._timed_from = now
            self.transport.send_ping(_TIMING.pack(now))
        return _FAR_SECONDS < self._round_trip < math.inf

    def quicken(self, heartbeat: float) -> None:
        """Take up the shorter heartbeat of a peer that pulses at that pace itself."""
        if self.transport and heartbeat < self.heartbeat:
            self.heartbeat = heartbeat
            self._pulse_timer.cancel()
            self._pulse_later()
            SilenceWatch(self.transport.underlying_transport, 2 * heartbeat, self._on_silence)

    def when_writable(self, callback: Callable[[], None]) -> None:
        self._blocked[callback] = None

    def close(self, fault: str | None = None) -> None:
        """Send what is waiting, then close. From here on the peer is no longer heard."""
        self.flush()
        if transport := self.transport:
            code = WSCloseCode.OK if fault is None else WSCloseCode.PROTOCOL_ERROR
            # A close frame holds 123 bytes of reason.
            transport.send_close(code, (fault or "").encode("ascii", "replace")[:123])
            transport.disconnect()
            self.fault = fault
            self.on_ws_disconnected(transport)

    def abort(self) -> None:
        if transport := self.transport:
            transport.disconnect(graceful=False)
            self.on_ws_disconnected(transport)

    def on_ws_connected(self, transport: WSTransport) -> None:
        self.transport = transport
        self.peer = str((transport.underlying_transport.get_extra_info("peername") or ["?"])[0])
        transport.underlying_transport.set_write_buffer_limits(_UNSENT_IN_PROCESS)
        if option := getattr(socket, "TCP_NOTSENT_LOWAT", None):
            tcp = transport.underlying_transport.get_extra_info("socket")
            tcp.setsockopt(socket.IPPROTO_TCP, option, _UNSENT_IN_SYSTEM)
        self._pulse_later()
        self.on_open()

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        try:
            if frame.msg_type == WSMsgType.BINARY and frame.fin:
                for message in self.decoder.decode(frame.get_payload_as_memoryview()):
                    if self.transport is None:
                        return
                    self.on_message(message)
            elif frame.msg_type == WSMsgType.CLOSE:
                if frame.get_close_code() in _FAULTS:
                    self.fault = frame.get_close_message().decode("ascii", "replace")
                self.abort()
            elif frame.msg_type == WSMsgType.PING:
                self._pong(frame.get_payload_as_bytes())
            elif frame.msg_type != WSMsgType.PONG:
                raise ProtocolError("a message is malformed: it is not one whole binary frame")
            elif frame.payload_size == _TIMING.size:
                (sent,) = _TIMING.unpack(frame.get_payload_as_bytes())
                self._round_trip = min(self._round_trip, time.perf_counter() - sent)
        except ProtocolError as error:
            self.close(str(error))

    def on_ws_disconnected(self, transport: WSTransport) -> None:
        if self.transport is not None:
            self.transport = None
            self._pulse_timer.cancel()
            self._blocked.clear()
            sent = transport.close_handshake.sent if transport.close_handshake else None
            if sent and sent.code in _FAULTS:
                self.fault = self.fault or sent.reason
            self.on_closed()

    def pause_writing(self) -> None:
        self.congested = True

    def resume_writing(self) -> None:
        self.congested = False
        # Later, since this may be called from within a write.
        self._loop.call_soon(self._serve_blocked)

    def _flush_around(self, bulk: bytes) -> None:
        before, after = self._frame.take_around(bulk)
        if self.transport and not (tls := self.transport.underlying_transport).is_closing():
            header = _long_header(
                len(before) + len(bulk) + len(after), masked=self.transport.is_client_side
            )
            tls.writelines([header + before, bulk, after])

    def _on_silence(self) -> None:
        self.fault = self.fault or f"nothing came for {2 * self.heartbeat:g} s"
        self.abort()

    def _pulse_later(self) -> None:
        self._pulse_timer = self._loop.call_later(_PULSE_SHARE * self.heartbeat, self._pulse)

    def _pulse(self) -> None:
        self._pulse_later()
        self._pong(b"")

    def _pong(self, payload: bytes) -> None:
        # Not to a peer that reads nothing, whose pings would else fill our memory.
        if self.transport and not self.congested:
            self.transport.send_pong(payload)

    def _serve_blocked(self) -> None:
        while self._blocked and not self.congested:
            callback = next(iter(self._blocked))
            del self._blocked[callback]
            callback()

    def _stop_lingering(self) -> None:
        self._lingering = False
        self.flush()


def _long_header(size: int, *, masked: bool) -> bytes:
    """Of a binary frame of 64 KiB or more (RFC 6455, section 5.2).

    A client's key is zero, which leaves its bytes as they are. picows' own keys are no secret
    either, since it never seeds them.
    """
    return b"\x82\xff" + size.to_bytes(8) + bytes(4) if masked else b"\x82\x7f" + size.to_bytes(8)


def heartbeat_options(seconds: float = HEARTBEAT_SECONDS) -> dict[str, Any]:
    return {
        "enable_auto_ping": True,
        "enable_auto_pong": False,
        "auto_ping_idle_timeout": seconds,
        "auto_ping_reply_timeout": seconds,
    }


S = TypeVar("S", bound=MessageSocket)


async def dial(
    listener: S,
    url: str,
    context: ssl.SSLContext,
    *,
    max_frame: int,
    headers: dict[str, str] | None = None,
    heartbeat: float = HEARTBEAT_SECONDS,
    handshake_seconds: float = CONNECT_SECONDS,
    server_hostname: str | None = None,
    **options: Any,
) -> S:
    """Connect, or raise the server's own refusal or an UnreachableError that names the cause."""
    listener.heartbeat = heartbeat
    try:
        async with dialled_socket(CONNECT_SECONDS, handshake_seconds) as connect:
            _, connected = await picows.ws_connect(
                lambda: listener,
                url,
                ssl_context=context,
                server_hostname=server_hostname or urlsplit(url).hostname,
                socket_factory=connect,
                extra_headers={VERSION_HEADER: str(VERSION), **(headers or {})},
                max_frame_size=max_frame,
                max_redirects=0,
                websocket_handshake_timeout=None,
                **heartbeat_options(heartbeat),
                **BUFFER_OPTIONS,
                **options,
            )
    except picows.WSHandshakeError as error:
        if error.response and (refusal := error.response.headers.get(ERROR_HEADER)):
            code, _, reason = refusal.partition(" ")
            raise error_from_code(code, reason) from None
        raise UnreachableError(f"it does not answer as a Consortium server ({error})") from None
    except ssl.SSLError as error:
        raise UnreachableError(explain_tls_error(error)) from error
    except ConnectionResetError as error:
        raise HandshakeClosedError from error
    except ConnectionRefusedError as error:
        raise UnreachableError(
            "the connection was refused: check that the server runs, and listens on that address"
        ) from error
    except gaierror as error:
        raise UnreachableError(f"its name cannot be looked up ({error.strerror})") from error
    except TimeoutError:
        raise UnreachableError("no answer in time") from None
    except Exception as error:  # The proxy library's errors share no base with OSError.
        raise UnreachableError(str(error) or type(error).__name__) from error
    if connected is None:
        raise HandshakeClosedError
    return listener
