"""The SDK's one socket. Calls share it, and those in flight are sent again after a reconnection."""

import asyncio
import ssl
from functools import lru_cache
from typing import Any, TypeVar

import msgspec

from consortium.errors import (
    ConsortiumError,
    InvalidRequestError,
    LimitError,
    NotFoundError,
    ProtocolError,
    UnavailableError,
    UnreachableError,
    error_from_code,
)
from consortium.link.rota import NoAnswerError, Rota
from consortium.link.socket import HEARTBEAT_SECONDS, QUICK_HEARTBEAT_SECONDS, MessageSocket, dial
from consortium.protocol.calls import (
    SOCKET_PATH,
    Call,
    RawReply,
    Request,
    Submit,
    result_decoder,
    without_bulk,
)
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.limits import MAX_FRAME, MAX_REPLY, MIB
from consortium.support.backoff import retry_delay
from consortium.support.profile import Profile
from consortium.support.tls import OTHER_AUTHORITY, client_context

RECONNECT_SECONDS = 300.0
HEAD_START_SECONDS = 1.0
_NEW_CA = " The profile's `ca` file or `ca_pem` must hold the server's present keys/ca.pem."

T = TypeVar("T")
_encode = msgspec.msgpack.Encoder().encode
# Reading certificates is slow, and a program that forks a worker for each call dials often.
_context_trusting = lru_cache(maxsize=8)(client_context)


class _Socket(MessageSocket):
    decoder = FrameDecoder(RawReply)

    def __init__(self, connection: "Connection") -> None:
        super().__init__()
        self._connection = connection

    def on_message(self, message: RawReply) -> None:
        self._connection.on_reply(message)

    def on_closed(self) -> None:
        self._connection.on_lost(self)


class Connection:
    def __init__(self, profile: Profile, reconnect_for: float) -> None:
        self._profile = profile
        self._rota = Rota(profile.urls, head_start=HEAD_START_SECONDS)
        self.url = profile.urls[0]
        """The one that answered last."""
        self._turned_away_by: dict[int, list[str]] = {}
        self._reconnect_for = reconnect_for
        self._socket: _Socket | None = None
        self._dialling: asyncio.Task[None] | None = None
        self._pending: dict[int, tuple[Call[Any], asyncio.Future[Any]]] = {}
        self._last_id = self._repeated_through = 0
        self._was_connected = False

    @property
    def is_local(self) -> bool:
        """Whether the server is known to be on this machine."""
        return self._socket is not None and self._socket.peer in ("127.0.0.1", "::1")

    def is_far(self) -> bool:
        return self._socket is not None and self._socket.is_far()

    async def call(self, call: Call[T]) -> T:
        self._last_id = call_id = self._last_id + 1
        reply: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        request = _request(call_id, call)
        self._pending[call_id] = call, reply
        if self._socket:
            self._socket.send(*request)
        else:
            self._start_dialling()
        try:
            return await reply
        except asyncio.CancelledError:
            if self._socket and reply.cancelled():
                # An empty request frees whatever waits on the server for this call.
                self._socket.send_eventually(Request(call_id, msgspec.Raw(b"\xc0")))
            raise
        finally:
            del self._pending[call_id]
            self._turned_away_by.pop(call_id, None)

    async def close(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            socket.close()
        if self._dialling:
            self._dialling.cancel()
        self._fail_all(UnreachableError("The client was closed."))
        await asyncio.sleep(0)  # Lets the transport finish closing.

    def on_reply(self, message: RawReply) -> None:
        call, reply = self._pending.get(message.id, (None, None))
        if call is None or reply is None or reply.done():
            return
        if message.error == UnavailableError.code and self._socket:
            (urls := self._turned_away_by.setdefault(message.id, [])).append(self.url)
            if len(urls) < len(self._rota.order):
                self._socket.close()
                return
        try:
            repeated = message.id <= self._repeated_through
            if message.error == NotFoundError.code and call.removes and repeated:
                reply.set_result(None)
            elif message.error:
                reason = msgspec.msgpack.decode(message.result, type=str)
                reply.set_exception(error_from_code(message.error, reason))
            else:
                reply.set_result(result_decoder(call.__class__).decode(message.result))
        except msgspec.DecodeError as error:
            reply.set_exception(ProtocolError(f"The server's reply is malformed: {error}"))

    def on_lost(self, socket: _Socket) -> None:
        if socket is not self._socket:
            return
        self._socket, self._repeated_through = None, self._last_id
        self._rota.put_last(self.url)
        if socket.fault:
            self._fail_all(ProtocolError(f"The connection was dropped: {socket.fault}"))
        for call, _ in self._pending.values():
            if isinstance(call, Submit):
                call.first_try = False
        if self._pending:
            self._start_dialling()

    def _start_dialling(self) -> None:
        if self._dialling is None or self._dialling.done():
            self._dialling = asyncio.create_task(self._connect())

    async def _connect(self) -> None:
        loop = asyncio.get_running_loop()
        # A server that was never there is a mistake to report; one that went away may restart.
        give_up = loop.time() + (self._reconnect_for if self._was_connected else 0)
        failures = 0
        while self._pending:
            unavailable = {url for urls in self._turned_away_by.values() for url in urls}
            try:
                self.url, socket = await self._rota.first_to_answer(
                    self._dial, _Socket.close, last_resorts=unavailable
                )
            except NoAnswerError as error:
                if refusal := error.refusal():
                    return self._fail_all(refusal)
                causes = [each.__cause__ for each in error.problems.values()]
                if loop.time() >= give_up or all(
                    isinstance(each, ssl.CertificateError) for each in causes
                ):
                    strange = any(
                        getattr(each, "verify_code", None) in OTHER_AUTHORITY for each in causes
                    )
                    return self._fail_all(UnreachableError(f"{error}{_NEW_CA * strange}"))
            else:
                if socket.transport:
                    self._socket, self._was_connected = socket, True
                    for call_id, (call, _) in self._pending.items():
                        socket.send(*_request(call_id, call))
                    return None
            await asyncio.sleep(retry_delay(failures, first=0.05, longest=1.0))
            failures += 1
        return None

    async def _dial(self, url: str) -> _Socket:
        profile = self._profile
        ca_pem = profile.trusted_pem()
        try:
            context = _context_trusting(ca_pem)
        except (ssl.SSLError, ValueError, TypeError):
            source = profile.ca if profile.ca_pem is None else "The profile's ca_pem"
            raise InvalidRequestError(f"{source} is not a PEM certificate.") from None
        return await dial(
            _Socket(self),
            f"wss{url.removeprefix('https')}{SOCKET_PATH}",
            context,
            max_frame=MAX_REPLY,
            headers={"Authorization": f"Bearer {profile.token}"},
            heartbeat=QUICK_HEARTBEAT_SECONDS if len(self._rota.order) > 1 else HEARTBEAT_SECONDS,
            server_hostname=profile.server_name,
        )

    def _fail_all(self, error: ConsortiumError) -> None:
        for _, reply in self._pending.values():
            if not reply.done():
                reply.set_exception(error)


def _request(call_id: int, call: Call[Any]) -> tuple[Request, bytes]:
    rest, bulk = without_bulk(call)
    try:
        encoded = _encode(rest)
    except UnicodeEncodeError:
        raise InvalidRequestError("The call holds text that is not valid Unicode.") from None
    except (TypeError, OverflowError) as error:
        raise InvalidRequestError(f"The call cannot be sent: {error}") from None
    if len(encoded) + len(bulk) > MAX_FRAME - MIB:
        raise LimitError(f"The call is too large: the limit is {MAX_FRAME // MIB - 1} MiB.")
    return Request(call_id, msgspec.Raw(encoded)), bulk
