"""Jobs, as the API takes and returns them."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Any

from msgspec import Meta, Struct

from consortium.protocol.records import Approval, Task
from consortium.protocol.states import TaskState

Amount = int | Annotated[str, Meta(max_length=16)]
"""A number of hosts, like 5; or a share of the job's hosts, like "25%"."""


class JobState(StrEnum):
    AWAITING_APPROVAL = "awaiting_approval"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"
    DENIED = "denied"


class Rollout(Struct, frozen=True, forbid_unknown_fields=True):
    """How a job goes through its hosts. By default they all start at once."""

    batch: Amount | None = None
    canary: bool = False
    """The first host runs alone, and its failure stops the job."""
    pause: Annotated[float, Meta(ge=0, le=366 * 86400)] = 0
    """Seconds between the end of one batch and the start of the next."""
    max_fail: Amount | None = None
    """No more hosts start once more than this many have not succeeded."""
    online: bool = False
    """Leave out the agents that are offline at submission."""


class JobSummary(Struct):
    id: str
    capability: str
    target: str
    """As submitted, cut short if it is long."""
    state: JobState
    message: str
    """Why it stopped early, if it did."""
    submitted_by: str
    created_at: datetime
    finished_at: datetime | None
    total: int
    counts: dict[TaskState, int]
    paused_until: datetime | None


class PendingApproval(Struct):
    """One message that awaits approval, and the hosts that would get it."""

    id: str
    approval: Approval
    agents: list[str]


class Job(JobSummary):
    arguments: dict[str, Any]
    rollout: Rollout
    agents: list[str]
    """Frozen at submission, in the order in which they start."""
    skipped: list[str]
    retry_of: str | None
    approvals: list[PendingApproval]
    timeout: float | None
    queue_for: float


class JobUpdate(Struct):
    """The tasks that ended past a cursor, in the order in which they did."""

    job: JobSummary
    ended: list[Task]
    cursor: int
    last: bool
    """The job has ended, and all its tasks have been given."""


class Prospect(StrEnum):
    RUN = "run"
    AWAIT_APPROVAL = "await_approval"
    QUEUE = "queue"
    SKIP = "skip"
    EXPIRE = "expire"
    DENY = "deny"


class Forecast(Struct):
    """What a job would do on one agent."""

    agent: str
    batch: int | None
    would: Prospect
    reasons: list[str]


def is_one_name(target: str) -> bool:
    """Any other target makes a job, even if it matches one agent."""
    return set(target).isdisjoint(",=*?[")
