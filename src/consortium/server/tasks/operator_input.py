"""What a submitter sends to a running task. It is never stored: the SDK keeps what may be lost."""

import asyncio
from collections import deque
from contextlib import suppress

from consortium.errors import TaskStreamClosedError
from consortium.protocol.calls import InputMessage
from consortium.protocol.limits import ITEM_OVERHEAD, MIB
from consortium.protocol.records import InputPosition
from consortium.support.signals import Signal, deadline_after

MAX_BUFFERED = 2 * MIB
_FULL_WAIT_SECONDS = 5.0


class OperatorInput:
    def __init__(self, patience: float, taken: int, *, resumable: bool) -> None:
        self.taken = self.checkpointed = taken
        self._patience = patience
        self._resumable = resumable
        self._messages: deque[InputMessage] = deque()
        self._buffered = 0
        self._closed = False
        self._changed = Signal()
        self._clock = asyncio.get_running_loop().time
        self._heard_at = self._clock()

    async def accept(self, after: int, messages: list[InputMessage]) -> InputPosition:
        """Take what follows on from what is here, if there is room soon, and say how much."""
        deadline = deadline_after(_FULL_WAIT_SECONDS)
        with suppress(TimeoutError):
            while messages and self._buffered >= MAX_BUFFERED and not self._closed:
                await self._changed.wait(deadline)
        self._heard_at = self._clock()
        received = self.taken + len(self._messages)
        if after <= received and self._buffered < MAX_BUFFERED:
            for message in messages[received - after :]:
                self._messages.append(message)
                self._buffered += _cost(message)
                received += 1
            self._changed.notify()
        durable = self.checkpointed if self._resumable else received
        return InputPosition(received, durable, self._closed)

    async def wait(self, deadline: float | None) -> None:
        """Until there is a message to take."""
        while not self._messages:
            give_up = self._heard_at + self._patience
            if self._closed or self._clock() >= give_up:
                raise TaskStreamClosedError("the submitter has stopped sending input")
            try:
                await self._changed.wait(give_up if deadline is None else min(deadline, give_up))
            except TimeoutError:
                if deadline is not None and deadline < give_up:
                    raise

    def take(self) -> InputMessage:
        message = self._messages.popleft()
        self.taken += 1
        self._buffered -= _cost(message)
        self._changed.notify()
        return message

    def close(self) -> None:
        self._closed = True
        self._changed.notify()


def _cost(message: InputMessage) -> int:
    return ITEM_OVERHEAD + len(message.data) + len(message.payload)
