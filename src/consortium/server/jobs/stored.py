"""What a job keeps in its row, and its tasks read in pages of bounded size."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Column, Connection, Row, select

from consortium.protocol.data import decode_data
from consortium.protocol.jobs import Job, JobState, JobSummary, PendingApproval, Rollout
from consortium.protocol.limits import MIB
from consortium.protocol.states import TaskState
from consortium.server.jobs.batches import batch_numbers
from consortium.server.store import schema
from consortium.server.store.times import moment, moment_or_none
from consortium.server.tasks.stored import TASK_BYTES, Request, StoredTask, read_tasks

TARGET_SHOWN = 200
PAGE_TASKS = 1000
PAGE_BYTES = 4 * MIB


class Plan(Struct):
    """What was asked, and of whom. It never changes."""

    request: Request
    rollout: Rollout
    agents: list[str]
    skipped: list[str]
    retry_of: str | None

    def batches(self) -> dict[str, int]:
        """Each agent's batch, from 0."""
        return dict(zip(self.agents, batch_numbers(self.rollout, len(self.agents)), strict=True))


class JobHeading(Struct):
    """The small columns of a job's row. Until it has ended, `state` is how it will end."""

    id: str
    capability: str
    target: str
    submitted_by: str
    created_at: float
    total: int
    state: JobState = JobState.RUNNING
    message: str = ""
    finished_at: float | None = None
    counts: bytes = b"\x80"

    def summary(self) -> JobSummary:
        return JobSummary(
            self.id,
            self.capability,
            self.target,
            self.state,
            self.message,
            self.submitted_by,
            moment(self.created_at),
            moment_or_none(self.finished_at),
            self.total,
            msgspec.msgpack.decode(self.counts, type=dict[TaskState, int]),
            None,
        )


class StoredJob(Struct):
    heading: JobHeading
    plan: Plan

    def summary(self) -> JobSummary:
        return self.heading.summary()


HEADING_COLUMNS = [schema.jobs.c[name] for name in JobHeading.__struct_fields__]


def heading_of(row: Row[*tuple[Any, ...]]) -> JobHeading:
    return msgspec.convert(row, JobHeading, from_attributes=True)


def job_of(row: Row[*tuple[Any, ...]]) -> StoredJob:
    return StoredJob(heading_of(row), msgspec.msgpack.decode(row.plan, type=Plan))


def job_record(summary: JobSummary, plan: Plan, approvals: list[PendingApproval]) -> Job:
    return Job(
        **msgspec.structs.asdict(summary),
        arguments=decode_data(plan.request.arguments),
        rollout=plan.rollout,
        agents=plan.agents,
        skipped=plan.skipped,
        retry_of=plan.retry_of,
        approvals=approvals,
        timeout=plan.request.timeout,
        queue_for=plan.request.queue_for,
    )


def read_page(
    connection: Connection, job_id: str, order: Column[Any], after: object, through: object = None
) -> Sequence[tuple[StoredTask, Row[Any]]]:
    """The job's next tasks by `order`: at least one if any is left, however large it is."""
    within = (schema.tasks.c.job_id == job_id) & (order > after)
    sizes = select(order, TASK_BYTES).where(within).order_by(order).limit(PAGE_TASKS)
    if through is not None:
        sizes = sizes.where(order <= through)
    last, size = None, 0
    for key, more in connection.execute(sizes).all():
        if (size := size + more) > PAGE_BYTES and last is not None:
            break
        last = key
    found = read_tasks(connection, within & (order <= last)) if last is not None else []
    return sorted(found, key=lambda each: getattr(each[1], order.name))
