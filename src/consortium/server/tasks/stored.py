"""What a task keeps in its row, and the API's record made from that."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Row, func, select

from consortium.protocol import records
from consortium.protocol.data import decode_data
from consortium.protocol.states import TaskState
from consortium.server.artifacts.service import artifact_record
from consortium.server.store import schema
from consortium.server.store.times import moment, moment_or_none

pack = msgspec.msgpack.Encoder().encode
_unpack_event = msgspec.msgpack.Decoder(records.Event).decode


class Request(Struct, omit_defaults=True):
    lookup: str
    """Names the capability in the catalogue."""
    target: str
    arguments: bytes = b""
    """With secrets masked."""
    timeout: float | None = None
    queue_for: float = 0
    depth: int = 0
    """How many tasks lie between this one and an operator."""

    def asks_the_same_as(self, packed: bytes) -> bool:
        other = unpack_request(packed)
        same = (self.lookup, self.target) == (other.lookup, other.target)
        return same and decode_data(self.arguments) == decode_data(other.arguments)


class Stream(Struct):
    """One stream of a finished task's output."""

    text: str
    """Its start, as text. Unless there is an artifact, that is all of it, exactly."""
    size: int
    artifact_id: str | None = None


class Result(Struct, omit_defaults=True):
    message: str = ""
    data: bytes = b""
    traceback: str | None = None
    progress: records.Progress | None = None
    output: dict[str, Stream] = {}


class Checkpoint(Struct, omit_defaults=True):
    state: bytes = b""
    read: int = 0
    sent: int = 0
    events: int = 0
    children: int = 0
    inputs: int = 0
    artifacts: dict[str, int] = {}
    closed_artifacts: list[str] = []
    output: dict[str, bytes] = {}
    """The streams that are still small enough to have no artifact."""
    withheld: dict[str, bytes] = {}


class Consent(Struct):
    """How a task that needs approval stands."""

    approval: records.Approval
    digest: bytes
    """Of the very message that `approval` shows; sealed if the task has secrets."""
    since: float


class Heading(Struct):
    """The small columns of a task's row."""

    id: str
    agent: str
    capability: str
    state: TaskState
    submitted_by: str
    created_at: float
    started_at: float | None = None
    finished_at: float | None = None
    job_id: str | None = None

    def summary_fields(
        self, message: str
    ) -> tuple[
        str, str, str, TaskState, str, str, datetime, datetime | None, datetime | None, str | None
    ]:
        """Those of a `TaskSummary`, with which a `Task` begins too."""
        return (
            self.id,
            self.agent,
            self.capability,
            self.state,
            message,
            self.submitted_by,
            moment(self.created_at),
            moment_or_none(self.started_at),
            moment_or_none(self.finished_at),
            self.job_id,
        )


class StoredTask(Struct):
    heading: Heading
    request: Request
    result: Result
    events: list[records.Event]
    artifacts: list[records.Artifact]
    consent: Consent | None

    def record(self) -> records.Task:
        result = self.result
        data = decode_data(result.data)
        for name, stream in result.output.items():
            data[name] = stream.text
        return records.Task(
            *self.heading.summary_fields(result.message),
            decode_data(self.request.arguments),
            data,
            result.progress,
            self.events,
            self.artifacts,
            result.traceback,
            self.consent.approval if self.consent else None,
            self.request.timeout,
            self.request.queue_for,
        )


HEADING_COLUMNS = [schema.tasks.c[name] for name in Heading.__struct_fields__]

# About what a row takes beyond its large columns, with its index entries.
_TASK_ROW, _EVENT_ROW = 512, 100
_EVENT_BYTES = func.coalesce(func.sum(func.length(schema.events.c.event) + _EVENT_ROW), 0)
TASK_BYTES = (
    func.length(schema.tasks.c.request)
    + func.coalesce(func.length(schema.tasks.c.result), 0)
    + select(_EVENT_BYTES).where(schema.events.c.task_id == schema.tasks.c.id).scalar_subquery()
    + _TASK_ROW
)


def unpack_request(packed: bytes) -> Request:
    return msgspec.msgpack.decode(packed, type=Request)


def heading_of(row: Row[*tuple[Any, ...]]) -> Heading:
    return msgspec.convert(row, Heading, from_attributes=True)


def read_tasks(
    connection: Connection, condition: Any, *, bare: bool = False
) -> Sequence[tuple[StoredTask, Row[Any]]]:
    """The tasks that meet `condition`, oldest first, each with its whole row.

    `bare` is for tasks that can have no events or artifacts yet.
    """
    tasks, events, artifacts = schema.tasks, schema.events, schema.artifacts
    decode = msgspec.msgpack.decode
    found = {}
    for row in connection.execute(select(tasks).where(condition).order_by(tasks.c.id)):
        result = decode(row.result, type=Result) if row.result else Result()
        request = unpack_request(row.request)
        consent = decode(row.approval, type=Consent) if row.approval else None
        found[row.id] = StoredTask(heading_of(row), request, result, [], [], consent), row
    if bare or not found:
        return list(found.values())
    ids = select(tasks.c.id).where(condition)
    query = select(events.c.task_id, events.c.event).where(events.c.task_id.in_(ids))
    for task_id, event in connection.execute(query.order_by(*events.primary_key)).all():
        found[task_id][0].events.append(_unpack_event(event))
    query = select(artifacts).where(artifacts.c.task_id.in_(ids)).order_by(artifacts.c.created_at)
    for row in connection.execute(query):
        found[row.task_id][0].artifacts.append(artifact_record(row))
    return list(found.values())
