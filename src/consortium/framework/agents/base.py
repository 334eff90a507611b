"""The class that every capability derives from."""

import asyncio
import copy
from collections.abc import Awaitable, Set
from functools import cached_property
from typing import Any, ClassVar, Literal

from consortium.framework.agents.context import Agent, Task
from consortium.framework.agents.declaration import check_declaration
from consortium.framework.agents.events import EventLogger
from consortium.framework.agents.models import (
    Failure,
    Success,
    TaskInputMessageModel,
    TaskLaunchMessageModel,
    TaskOutputMessageModel,
    result_of,
)
from consortium.framework.agents.platforms import SupportedOS
from consortium.framework.agents.runtime import Runtime
from consortium.framework.agents.services import Services
from consortium.framework.signal_exceptions import CapabilityAuthorError
from consortium.protocol.data import encode_data
from consortium.protocol.payload import Payload, PayloadSource
from consortium.support.signals import deadline_after


class BaseAgentCapability:
    """One command, from its launch to its result. Each task gets a new instance."""

    name: ClassVar[str]
    description: ClassVar[str] = ""
    authors: ClassVar[Set[str]] = set()
    requires_admin: ClassVar[bool] = False
    supported_oses: ClassVar[Set[SupportedOS]] = {SupportedOS.ANY}
    options: ClassVar[Any] = {}
    """Declared as a set; read back as a dict by name, inherited ones first."""
    mitre_attack_techniques: ClassVar[Any] = []
    """Declared as ids; read back as a list of `Technique`."""
    resumable: ClassVar[bool] = False
    """After a server restart, enter `on_execute` again from the last checkpoint."""
    abstract: ClassVar[bool] = True

    task_launch_message: TaskLaunchMessageModel | None = None
    _task_runtime: Runtime

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        check_declaration(cls)

    @classmethod
    def takes_input(cls, arguments: dict[str, Any]) -> bool:
        """Whether such a task reads its submitter's input, which an approver must be told.

        A task that needs approval gets no input unless this is true.
        """
        return False

    @cached_property
    def agent(self) -> Agent:
        return self._task_runtime.describe_agent()

    @cached_property
    def task(self) -> Task:
        return self._task_runtime.describe_task()

    @cached_property
    def services(self) -> Services:
        return self._task_runtime.services()

    @cached_property
    def event_logger(self) -> EventLogger:
        return EventLogger(self._task_runtime.events())

    async def execute(
        self, task_launch_message: TaskLaunchMessageModel
    ) -> Success | Failure | None:
        """Run the lifecycle: `on_launch`, sending, `on_execute`. The framework calls this."""
        message = await self.on_launch(copy.deepcopy(task_launch_message))
        if not isinstance(message, TaskLaunchMessageModel):
            raise CapabilityAuthorError(
                f"{type(self).__name__}.on_launch must return a TaskLaunchMessageModel, not "
                f"{type(message).__name__}; raise AgentCapabilityLaunchError to deny the launch"
            )
        self.task_launch_message = await self._task_runtime.launch(message)
        return await self.on_execute()

    async def on_launch(
        self, task_launch_message: TaskLaunchMessageModel
    ) -> TaskLaunchMessageModel:
        """Return the message to send, or raise AgentCapabilityLaunchError to send nothing."""
        return task_launch_message

    async def on_execute(self) -> Success | Failure | None:
        """Talk with the handler and return the result. By default, wraps its first reply."""
        return result_of(await self.recv_from_agent())

    async def recv_from_agent(self, timeout: float | None = None) -> TaskOutputMessageModel:
        """The handler's next message.

        Raises TimeoutError, which loses no message, or TaskStreamClosedError once the handler
        has ended and all its messages are read.
        """
        return await self._task_runtime.recv(deadline_after(timeout))

    async def send_to_agent(
        self, data: dict[str, Any] | None = None, payload: PayloadSource = b""
    ) -> None:
        """Send to the handler, waiting while it is a whole window behind."""
        if isinstance(payload, Payload) and not payload.is_streamed:
            payload = payload.data
        await self._task_runtime.send(encode_data(data), None if payload == b"" else payload)

    async def send_and_recv_from_agent(
        self,
        data: dict[str, Any] | None = None,
        payload: PayloadSource = None,
        timeout: float | None = None,
    ) -> TaskOutputMessageModel:
        """Send, then receive, under one deadline. A late reply is the next message read."""
        async with asyncio.timeout(timeout):
            await self.send_to_agent(data, payload)
            return await self.recv_from_agent()

    async def write_output(
        self, data: bytes | str, stream: Literal["stdout", "stderr"] = "stdout"
    ) -> None:
        """Add to the task's live output. However the task ends, its `data` holds the streams."""
        await self._task_runtime.write_output(
            stream, data.encode(errors="replace") if isinstance(data, str) else data
        )

    async def recv_from_operator(self, timeout: float | None = None) -> TaskInputMessageModel:
        """The next message that the submitter sent with the SDK's `send_input`.

        Raises TaskStreamClosedError when the submitter has gone away.
        """
        return await self._task_runtime.recv_input(deadline_after(timeout))

    async def forward_operator_input(self) -> None:
        """Pass the submitter's messages to the handler, until either has gone away.

        Run it beside your own reading of the handler; a checkpoint may be taken at any moment.
        """
        await self._task_runtime.forward_input()

    def checkpoint(self) -> Awaitable[None]:
        """Store `task.state`, the artifacts' lengths and the message counters as they are now.

        Await the result to know that they are on disk.
        """
        return self._task_runtime.checkpoint()

    def checkpoint_if_due(self) -> None:
        """Checkpoint in the background if enough data has passed. Call it for each chunk."""
        self._task_runtime.checkpoint_if_due()
