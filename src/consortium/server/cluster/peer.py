"""Errands to and from one other node, over a carrier that may lose or repeat frames.

Frames are encrypted and numbered, since neither the bus nor the database is trusted with secrets
or orders. The asker says twice a second what it still waits for. A small answer is then sent
again, since it may hold the only copy of a new token. An errand of which the other end knows
nothing fails, for its caller to make again.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import reduce
from operator import or_
from typing import Any, Protocol, TypeVar

import msgspec
from cryptography.exceptions import InvalidTag
from msgspec import Raw, Struct

from consortium.errors import ConsortiumError, error_from_code
from consortium.protocol.calls import result_decoder
from consortium.protocol.data import clean_text
from consortium.protocol.limits import KIB, MIB
from consortium.server.access.sealing import Sealer
from consortium.server.cluster.errands import Errand
from consortium.server.moved import MovedError

PULSE_SECONDS = 0.5
_SILENCE_SECONDS = 3 * PULSE_SECONDS
_MOVED = "moved"
_NUMBER_BYTES = 12
_KEPT_ANSWER = 16 * KIB

T = TypeVar("T")
encode = msgspec.msgpack.Encoder().encode

log = logging.getLogger("consortium.cluster")


class _Letter(Struct, tag=True, array_like=True):
    pass


class _Ask(_Letter):
    id: int
    errand: Raw


class _Answer(_Letter):
    id: int
    error: str
    result: Raw


class _Waiting(_Letter):
    """The errands that are still wanted."""

    ids: list[int]


class _Unknown(_Letter):
    ids: list[int]


class _Hail(_Letter):
    """Only ever on the bus, to find out whether that works both ways."""

    hears_you: bool


class _Wake(_Letter):
    topic: str


_decode_letters = msgspec.msgpack.Decoder(list[reduce(or_, _Letter.__subclasses__())]).decode  # type: ignore[misc]
_decode_errand = msgspec.msgpack.Decoder(reduce(or_, Errand.__subclasses__())).decode


class Office(Protocol):
    """This node, as its end of each channel sees it."""

    @property
    def bus_is_up(self) -> bool: ...
    def post(self, peer: "Peer", frame: bytes, *, by_bus: bool) -> None: ...

    on_wake: Callable[[str], None]
    serve: Callable[[Errand[Any]], Awaitable[Any]]


class _Sequence:
    """The frames of one direction and kind. Their number is their nonce, under a key of its own."""

    def __init__(self, sealer: Sealer, context: str) -> None:
        self._cipher = sealer.derive(context)
        self._number = 0

    def seal(self, plain: bytes) -> bytes:
        self._number += 1
        nonce = self._number.to_bytes(_NUMBER_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, None)

    def open(self, frame: memoryview) -> bytes | None:
        """None for one that is damaged, forged, repeated or overtaken."""
        nonce, body = frame[:_NUMBER_BYTES], frame[_NUMBER_BYTES:]
        if not body or (number := int.from_bytes(nonce)) <= self._number:
            return None
        try:
            plain = self._cipher.decrypt(nonce, body, None)
        except InvalidTag:
            return None
        self._number = number
        return plain


class Peer:
    def __init__(self, office: Office, sealer: Sealer, own: str, node_id: int, token: str) -> None:
        """`own` and `token` are the two nodes' random names, which no restart uses again."""
        self.id = node_id
        self.token = token
        self._office = office
        # Hails are numbered apart, or they would overtake errands that go by the database.
        self._out = [_Sequence(sealer, f"{own} to {token}, {kind}") for kind in range(2)]
        self._in = [_Sequence(sealer, f"{token} to {own}, {kind}") for kind in range(2)]
        self._loop = asyncio.get_running_loop()
        self._letters: list[Raw] = []
        self._letters_size = 0
        self._asked: dict[int, asyncio.Future[Raw]] = {}
        self._serving: dict[int, asyncio.Task[None]] = {}
        self._answered: dict[int, _Answer] = {}
        """Until the asker has said that it waits for them no more."""
        self._last_id = 0
        self._owes_word = self._hears_us = self._closed = False
        self._heard_at = -_SILENCE_SECONDS

    @property
    def on_bus(self) -> bool:
        return self._hears_us and self._is_heard and self._office.bus_is_up

    async def ask(self, errand: Errand[T]) -> T:
        """Raises MovedError if the errand or a large answer was lost, or the node is gone."""
        if self._closed:
            raise MovedError
        self._last_id = ask_id = self._last_id + 1
        self._send(_Ask(ask_id, Raw(encode(errand))))
        self._asked[ask_id] = answer = self._loop.create_future()
        try:
            result: T = result_decoder(type(errand)).decode(await answer)
        finally:
            self._owes_word = True
            del self._asked[ask_id]
        return result

    def wake(self, topic: str) -> None:
        self._signal(_Wake(topic))

    def pulse(self) -> None:
        self._signal(_Hail(self._is_heard))
        if self._asked or self._owes_word:
            self._owes_word = False
            self._send(_Waiting(list(self._asked)))

    def receive(self, frame: bytes) -> None:
        sequence = self._in[bool(frame[:1] != b"\0")]
        plain = sequence.open(memoryview(frame)[1:])
        for letter in _decode_letters(plain) if plain else ():
            self._on_letter(letter)

    def close(self) -> None:
        self._closed = True
        self._fail(list(self._asked))
        for work in self._serving.values():
            work.cancel()

    @property
    def _is_heard(self) -> bool:
        return time.monotonic() - self._heard_at < _SILENCE_SECONDS

    def _on_letter(self, letter: _Letter) -> None:
        match letter:
            case _Ask():
                self._serving[letter.id] = self._loop.create_task(self._answer(letter))
            case _Answer():
                self._on_answer(letter)
            case _Waiting(ids):
                self._on_waiting(ids)
            case _Unknown(ids):
                self._fail(ids)
            case _Hail(hears_you):
                news = not (self._is_heard and hears_you)
                self._heard_at, self._hears_us = time.monotonic(), hears_you
                if news:
                    self._signal(_Hail(True))
            case _Wake(topic):
                self._office.on_wake(topic)

    def _on_waiting(self, ids: list[int]) -> None:
        """No frame overtakes another, so it speaks of every errand that has arrived."""
        for unwanted in self._serving.keys() - set(ids):
            # In the next turn, so that an errand which has arrived is begun.
            self._loop.call_soon(self._serving.pop(unwanted).cancel)
        self._answered = {each: self._answered[each] for each in ids if each in self._answered}
        for answer in self._answered.values():
            self._send(answer)
        if unknown := set(ids).difference(self._serving, self._answered):
            self._send(_Unknown(list(unknown)))

    def _on_answer(self, letter: _Answer) -> None:
        if (answer := self._asked.get(letter.id)) is None or answer.done():
            return
        if letter.error == _MOVED:
            answer.set_exception(MovedError())
        elif letter.error:
            reason = msgspec.msgpack.decode(letter.result, type=str)
            answer.set_exception(error_from_code(letter.error, reason))
        else:
            answer.set_result(letter.result)

    async def _answer(self, ask: _Ask) -> None:
        try:
            code, result = "", encode(await self._office.serve(_decode_errand(ask.errand)))
        except MovedError:
            code, result = _MOVED, encode("")
        except ConsortiumError as error:
            code, result = error.code, encode(clean_text(str(error)))
        except Exception:  # The other node must not be left asking.
            log.exception("An errand for another node failed")
            code, result = ConsortiumError.code, encode("A node failed. Its log says why.")
        answer = _Answer(ask.id, code, Raw(result))
        if self._serving.pop(ask.id, None) and len(result) <= _KEPT_ANSWER:
            self._answered[ask.id] = answer
        self._send(answer)

    def _fail(self, ids: list[int]) -> None:
        for answer in filter(None, map(self._asked.get, ids)):
            if not answer.done():
                answer.set_exception(MovedError())

    def _signal(self, letter: _Hail | _Wake) -> None:
        self._office.post(self, b"\1" + self._out[1].seal(encode([letter])), by_bus=True)

    def _send(self, letter: _Letter) -> None:
        """All that one turn of the loop sends is one frame."""
        if not self._letters:
            self._loop.call_soon(self._flush)
        self._letters.append(Raw(encoded := encode(letter)))
        self._letters_size += len(encoded)
        if self._letters_size >= MIB:
            self._flush()

    def _flush(self) -> None:
        letters, self._letters, self._letters_size = self._letters, [], 0
        if letters and not self._closed:
            self._office.post(self, b"\0" + self._out[0].seal(encode(letters)), by_bus=self.on_bus)
