"""What a schedule keeps in its row."""

from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct
from sqlalchemy import Row

from consortium.protocol.data import decode_data
from consortium.protocol.jobs import Rollout
from consortium.protocol.schedules import Firing, Schedule
from consortium.server.store import statements
from consortium.server.store.times import moment_or_none
from consortium.server.store.writer import Change
from consortium.server.tasks.stored import Request, pack


class Definition(Struct, frozen=True):
    id: str
    """Unlike the name, never used again."""
    key: str | None
    name: str
    owner: str
    cron: str
    time_zone: str
    capability: str
    request: Request
    sealed_arguments: bytes | None
    secret_options: list[str]
    rollout: Rollout
    overlap: bool
    catch_up: float


class Progress(Struct, frozen=True):
    next_at: float | None
    """Kept while paused too, so that it never moves back."""
    paused: bool = False
    last: Firing | None = None
    last_job: str | None = None


@dataclass(slots=True)
class StoredSchedule:
    definition: Definition
    progress: Progress

    def is_due(self, now: float) -> bool:
        progress = self.progress
        return not progress.paused and progress.next_at is not None and progress.next_at <= now

    def insertion(self) -> Change:
        parts = {"definition": pack(self.definition), "progress": pack(self.progress)}
        return statements.ADD_SCHEDULE, {"name": self.definition.name, **parts}

    def advancement(self, progress: Progress) -> Change:
        row = {"where": self.definition.name, "progress": pack(progress)}
        return statements.ADVANCE_SCHEDULE, row

    def record(self) -> Schedule:
        definition, request, progress = self.definition, self.definition.request, self.progress
        return Schedule(
            name=definition.name,
            owner=definition.owner,
            cron=definition.cron,
            time_zone=definition.time_zone,
            target=request.target,
            capability=definition.capability,
            arguments=decode_data(request.arguments),
            timeout=request.timeout,
            queue_for=request.queue_for,
            rollout=definition.rollout,
            overlap=definition.overlap,
            catch_up=definition.catch_up,
            paused=progress.paused,
            next_at=None if progress.paused else moment_or_none(progress.next_at),
            last=progress.last,
        )


def schedule_of(row: Row[Any]) -> StoredSchedule:
    decode = msgspec.msgpack.decode
    return StoredSchedule(
        decode(row.definition, type=Definition), decode(row.progress, type=Progress)
    )
