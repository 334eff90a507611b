"""What the API returns: the same records in REST, the SDK and `--json`."""

from datetime import datetime
from enum import StrEnum
from typing import Any

from msgspec import Struct

from consortium.protocol.states import TaskState


class EventType(StrEnum):
    SUCCESS = "SUCCESS"
    INFO = "INFO"
    FAILURE = "FAILURE"
    WARNING = "WARNING"
    ERROR = "ERROR"
    ARTIFACT = "ARTIFACT"


class Event(Struct):
    type: EventType
    message: str
    data: dict[str, Any]
    time: datetime


class Progress(Struct):
    percent_complete: float | None
    message: str
    data: dict[str, Any]


class Artifact(Struct):
    id: str
    name: str
    size: int
    digest: str | None
    """BLAKE3, in hex. None while the artifact is still being written."""
    complete: bool
    """False while it grows, and for good if its writer broke off."""
    task_id: str | None
    owner: str
    created_at: datetime


class LaunchMessage(Struct):
    """What goes to the host, with secrets masked."""

    command: str
    arguments: dict[str, Any]
    data: dict[str, Any]
    payload_size: int
    payload_sha256: str | None


class Approval(Struct):
    rule: str
    revision: int
    """Counts up when `on_launch` changes the message, which then needs approving again."""
    message: LaunchMessage
    interactive: bool
    """The submitter can send further input, which no approver sees."""
    approved_by: str | None = None


class TaskSummary(Struct):
    id: str
    agent: str
    capability: str
    state: TaskState
    message: str
    submitted_by: str
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None
    job_id: str | None


class Task(TaskSummary):
    arguments: dict[str, Any]
    data: dict[str, Any]
    progress: Progress | None
    events: list[Event]
    artifacts: list[Artifact]
    traceback: str | None
    approval: Approval | None
    timeout: float | None
    queue_for: float


class TaskCount(Struct):
    """The tasks submitted in one period, by the state that they are in now."""

    start: datetime
    counts: dict[TaskState, int]


class Output(Struct):
    """A run of a task's live output."""

    stream: str
    data: bytes


class Chunk(Struct):
    """A run of an artifact's bytes."""

    data: bytes
    compressed: bool = False
    """With Zstandard, from 1 MiB at most."""


class Cursor(Struct):
    """How much of a task a watcher has seen."""

    events: int = 0
    stdout: int = 0
    stderr: int = 0
    progress: Progress | None = None
    state: TaskState | None = None
    artifacts: int = 0

    def next_stop(self, stream: str, most: int) -> int:
        """Where a read of `most` bytes ends: at a round offset, as do the host's chunks."""
        offset: int = getattr(self, stream)
        return offset + most - offset % most


class Update(Struct):
    """What a task did past a cursor."""

    events: list[Event]
    output: list[Output]
    artifacts: list[Artifact]
    """Those that the task has started to write."""
    cursor: Cursor
    task: Task | None
    """Set in the last update: the task has ended and all its output has been given."""
    written: dict[str, int] = {}
    """The size of each stream of output so far."""

    @property
    def progress(self) -> Progress | None:
        return self.cursor.progress


class InputPosition(Struct):
    received: int
    durable: int
    """Messages up to here need never be sent again."""
    closed: bool
    """The task has ended."""


class Agent(Struct):
    id: str
    name: str
    online: bool
    last_seen: datetime | None
    version: str
    os: str
    is_admin: bool
    labels: dict[str, str]
    facts: dict[str, Any]
    allowed: list[str]
    """The handlers that the host's policy allows, as the host last reported."""
    paused: bool
    """Whether the host's owner has paused it, so that it denies every new task."""
    enrolled_at: datetime
    conflict: str | None
    """Why a link was lately refused: two machines use this identity, or its version differs."""
    certified_until: datetime
    """When its certificate ends. An agent that is still offline then must rejoin."""
    node: str | None = None
    """In a cluster, the node that runs its tasks."""


class Node(Struct):
    name: str
    api_address: str
    version: str
    started_at: datetime
    leader: bool
    draining: bool
    agents: int
    """Those that are linked to it."""


class AgentCount(Struct):
    online: int
    offline: int


class Technique(Struct):
    id: str
    name: str
    tactics: list[str]
    url: str


class Capability(Struct):
    name: str
    description: str
    authors: list[str]
    requires_admin: bool
    supported_oses: list[str]
    resumable: bool
    mitre_attack_techniques: list[Technique]
    options: dict[str, Any]
    """The JSON Schema of its arguments."""
    origin: str


class Invite(Struct):
    id: str
    token: str
    expires_at: datetime
    uses: int
    labels: dict[str, str]


class OpenInvite(Struct):
    """One that can still enrol a host."""

    id: str
    created_by: str
    expires_at: datetime
    uses_left: int
    labels: dict[str, str]
    replaces: str | None


class CertificateAuthority(Struct):
    name: str
    fingerprint: str
    """SHA-256, in hex."""
    expires_at: datetime
    certificate: str
    """PEM."""


class Authorities(Struct):
    current: CertificateAuthority
    old: CertificateAuthority | None
    """Still trusted, between a rotation and its retirement."""
    on_old: list[str]
    """The agents that have not moved to the current CA."""
    stranded: list[str]
    """The agents whose CA was retired by force. They must rejoin."""


class ServerInfo(Struct):
    version: str
    user: str
    role: str
    problems: list[str]
    """Capability files that did not load."""
