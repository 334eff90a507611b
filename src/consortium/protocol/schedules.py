"""Schedules, as the API takes and returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from consortium.protocol.jobs import JobState, Rollout


class Outcome(StrEnum):
    STARTED = "started"
    REFUSED = "refused"
    OVERLAPPED = "overlapped"
    """Skipped, since the job before it had not ended."""
    MISSED = "missed"


class Firing(Struct):
    due_at: datetime
    outcome: Outcome
    message: str = ""
    job_id: str | None = None
    job_state: JobState | None = None
    """None too once retention has removed the job."""


class Schedule(Struct):
    name: str
    owner: str
    cron: str
    time_zone: str
    target: str
    capability: str
    arguments: dict[str, Any]
    """With secrets masked."""
    timeout: float | None
    queue_for: float
    rollout: Rollout
    overlap: bool
    catch_up: float
    paused: bool
    next_at: datetime | None
    last: Firing | None
