"""What stands behind `self` in a running capability."""

import asyncio
import copy
import uuid
from collections.abc import Awaitable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from consortium.errors import TaskStreamClosedError
from consortium.framework.agents import (
    Agent,
    Services,
    SupportedOS,
    Task,
    TaskInputMessageModel,
    TaskLaunchMessageModel,
    TaskOutputMessageModel,
)
from consortium.framework.agents.events import EventSink
from consortium.framework.signal_exceptions import CapabilityAuthorError
from consortium.protocol.data import clean_text, decode_data, encode_data
from consortium.protocol.limits import MAX_LAUNCH_PAYLOAD, MIB
from consortium.protocol.payload import Payload, PayloadSource, as_payload
from consortium.server.tasks.checkpoints import Checkpointer
from consortium.server.tasks.launching import store_launch
from consortium.server.tasks.line import CapabilityLine
from consortium.server.tasks.stored import Checkpoint
from consortium.server.tasks.timeline import AnyThreadSink

if TYPE_CHECKING:
    from consortium.server.tasks.run import TaskRun

# Each costs two syncs. At two windows the line would spill instead.
_WINDOWS_BETWEEN_CHECKPOINTS = 1.5
_SENT_BETWEEN_CHECKPOINTS = 12 * MIB


class TaskRuntime:
    def __init__(self, run: "TaskRun", resumed_from: Checkpoint | None) -> None:
        self.uuid = uuid.UUID(run.heading.id)
        self.children = resumed_from.children if resumed_from else 0
        self.checkpointer: Checkpointer | None = None
        self._run = run
        self._first_state = resumed_from.state if resumed_from else b""
        self._task: Task | None = None
        self._launched = False
        self._read_bytes = self._sent_bytes = 0

    def describe_agent(self) -> Agent:
        member = self._run.lane.member
        report = member.report
        return Agent(
            id=uuid.UUID(member.id),
            name=member.name,
            os=SupportedOS(report.os),
            is_admin=report.is_admin,
            labels=dict(member.labels),
            facts=copy.deepcopy(report.facts),
        )

    def describe_task(self) -> Task:
        run = self._run
        arguments, state = decode_data(run.arguments), decode_data(self._first_state)
        self._task = Task(self.uuid, arguments, run.heading.submitted_by, state)
        return self._task

    def services(self) -> Services:
        return self._run.make_services(self._run, self)

    def events(self) -> EventSink:
        return AnyThreadSink(self._run.timeline, self._run.loop)

    def launch_message(self) -> TaskLaunchMessageModel:
        """The message as it was sent; or before that, as it was submitted."""
        run = self._run
        if (launch := run.launch) is None:
            command, arguments = run.offering.cls.name, decode_data(run.arguments)
            return TaskLaunchMessageModel(task_id=self.uuid, command=command, arguments=arguments)
        self._launched = True
        return TaskLaunchMessageModel(
            task_id=self.uuid,
            command=launch.command,
            arguments=decode_data(launch.arguments),
            data=decode_data(launch.data),
            payload=as_payload(launch.payload),
        )

    async def launch(self, message: TaskLaunchMessageModel) -> TaskLaunchMessageModel:
        if self._run.launch:
            raise CapabilityAuthorError("a task launches once; use services.tasks to start another")
        if message.task_id != self.uuid:
            raise CapabilityAuthorError("on_launch must leave the message's task_id as it is")
        if not (isinstance(message.command, str) and 0 < len(message.command) <= 256):
            raise CapabilityAuthorError("the launch message's command must be a handler's name")
        parts = (
            clean_text(message.command),
            encode_data(message.arguments),
            encode_data(message.data),
            await _whole(as_payload(message.payload)),
        )
        await store_launch(self._run, parts)
        return self.launch_message()

    async def send(self, data: bytes, payload: PayloadSource) -> None:
        line = self._line()
        await line.send(True, "", data, payload)
        # A large payload is queued whole; its sender waits for the handler like any other.
        while line.outbox.sent + 1 < line.outbox.pushed and line.inbox.end is None:
            await line.changed.wait()

    async def recv(self, deadline: float | None) -> TaskOutputMessageModel:
        message, payload = await self._line().recv(deadline)
        return TaskOutputMessageModel(
            task_id=self.uuid,
            success=message.success,
            message=message.text,
            data=decode_data(message.data),
            payload=payload,
        )

    async def recv_input(self, deadline: float | None) -> TaskInputMessageModel:
        source = self._run.operator_input
        await source.wait(deadline)
        message = source.take()
        payload = Payload(message.payload) if message.payload else None
        return TaskInputMessageModel(
            task_id=self.uuid, data=decode_data(message.data), payload=payload
        )

    async def forward_input(self) -> None:
        line, source = self._line(), self._run.operator_input
        with suppress(TaskStreamClosedError):
            while True:
                await source.wait(None)
                await line.wait_for_room()
                # No pause from here to the send, so a checkpoint counts both or neither.
                message = source.take()
                await line.send(True, "", message.data, message.payload or None)
                if self._run.offering.cls.resumable:
                    self.checkpoint_if_due()

    async def write_output(self, stream: str, data: bytes) -> None:
        await self._run.output.write(stream, bytes(data))

    def checkpoint(self) -> Awaitable[None]:
        run, line = self._run, self._line()
        if line.mid_stream:
            raise CapabilityAuthorError("checkpoint() cannot be called within a streamed payload")
        writers = run.artifacts.writers
        checkpoint = Checkpoint(
            state=encode_data(self._task.state) if self._task else self._first_state,
            read=line.read_through,
            sent=line.outbox.pushed,
            events=run.timeline.count,
            children=self.children,
            inputs=run.operator_input.taken,
            artifacts={key: writer.size for key, writer in writers.items()},
            closed_artifacts=[key for key, w in writers.items() if w.growing.record.complete],
            output={name: bytes(held) for name, held in run.output.inline.items()},
            withheld=dict(run.output.withheld),
        )
        self._read_bytes, self._sent_bytes = line.bytes_read, line.bytes_sent
        if self.checkpointer is None:
            writer = run.resources.database.writer
            self.checkpointer = Checkpointer(writer, line, run.artifacts, run.seal, self._stored)
        return self.checkpointer.submit(checkpoint)

    def checkpoint_if_due(self) -> None:
        line = self._line()
        due = (
            line.bytes_read - self._read_bytes >= line.inbox.window * _WINDOWS_BETWEEN_CHECKPOINTS
            or line.bytes_sent - self._sent_bytes >= _SENT_BETWEEN_CHECKPOINTS
        )
        if due and not line.mid_stream:
            stored: Any = self.checkpoint()
            # Its failure is raised by the next checkpoint instead.
            stored.add_done_callback(asyncio.Future.exception)

    def _stored(self, checkpoint: Checkpoint) -> None:
        self._run.operator_input.checkpointed = checkpoint.inputs

    def _line(self) -> CapabilityLine:
        run = self._run
        if run.concluding:
            raise TaskStreamClosedError("the task has ended")
        if run.line is None or not self._launched:
            raise CapabilityAuthorError(
                "on_launch cannot talk to the agent or checkpoint, since nothing has been sent "
                "yet; do that in on_execute"
            )
        return run.line


async def _whole(payload: Payload | None) -> bytes | None:
    """A launch is stored whole, so its payload cannot stay a stream."""
    if payload is None:
        return None
    joined = bytearray()
    async for chunk in payload:
        joined += chunk
        if len(joined) > MAX_LAUNCH_PAYLOAD:
            raise CapabilityAuthorError(
                f"a launch message's payload is limited to {MAX_LAUNCH_PAYLOAD // MIB} MiB; "
                "send more with send_to_agent"
            )
    return bytes(joined)
