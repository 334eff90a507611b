"""What a handler is given: its task, and its end of the conversation."""

import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from consortium.agent.policy import Rules
from consortium.protocol.data import clean_text, decode_data, encode_data
from consortium.protocol.messages import Launch
from consortium.protocol.payload import Payload, PayloadSource
from consortium.support.signals import deadline_after

if TYPE_CHECKING:
    from consortium.link.conversation import Conversation


@dataclass(frozen=True, slots=True)
class Input:
    """A message from the capability."""

    data: dict[str, Any]
    payload: Payload | None


class TaskContext:
    """A cancel or a timeout reaches the handler as `asyncio.CancelledError`."""

    __slots__ = (
        "_conversation",
        "_launch",
        "arguments",
        "data",
        "handover_log",
        "payload",
        "policy",
    )

    def __init__(
        self, launch: Launch, arguments: dict[str, Any], policy: Rules, conversation: "Conversation"
    ) -> None:
        self.arguments = arguments
        self.data = decode_data(launch.data)
        self.payload = None if launch.payload is None else Payload(launch.payload)
        self.policy = policy
        self.handover_log: Path | None = None
        """Set before the cancel if the agent is stopping, and its owner wants commands to go on.

        A command's further output belongs in this file.
        """
        self._launch = launch
        self._conversation = conversation

    @property
    def id(self) -> uuid.UUID:
        return uuid.UUID(self._launch.task_id)

    @property
    def submitted_by(self) -> str:
        return self._launch.submitted_by

    async def send(
        self,
        data: dict[str, Any] | None = None,
        *,
        success: bool = True,
        message: str = "",
        payload: PayloadSource = None,
    ) -> None:
        """Send to the capability, waiting while it is a whole window behind."""
        await self._conversation.send(
            bool(success), clean_text(message), encode_data(data), payload
        )

    async def recv(self, timeout: float | None = None) -> Input:
        """The capability's next message.

        Raises TimeoutError, which loses no message, or TaskStreamClosedError once the
        capability has ended and all its messages are read.
        """
        message, payload = await self._conversation.recv(deadline_after(timeout))
        return Input(decode_data(message.data), payload)
