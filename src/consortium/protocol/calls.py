"""The closed set of calls that the API answers, over REST and over the SDK's socket.

Each is safe to repeat, so the SDK can send it again after a lost connection.
"""

from functools import cache
from typing import Annotated, Any, ClassVar, Generic, TypeVar

from msgspec import Meta, Raw, Struct
from msgspec.msgpack import Decoder
from msgspec.structs import replace

from consortium.protocol import access, jobs, records, schedules
from consortium.protocol.frames import LEAST_BULK, STAND_IN
from consortium.protocol.limits import MIB
from consortium.protocol.states import TaskState

SOCKET_PATH = "/api/v1/socket"
MAX_READ = 4 * MIB
MAX_PAGE = 10_000
DEFAULT_PAGE = 1000
CATCH_UP_SECONDS = 600
TOKEN_SECONDS = 90 * 86400

Result = TypeVar("Result")
Text = Annotated[str, Meta(max_length=256)]
Target = Annotated[str, Meta(min_length=1, max_length=MIB)]
Seconds = Annotated[float, Meta(ge=0, le=366 * 86400)]
Offset = Annotated[int, Meta(ge=0, le=2**62)]
ReadSize = Annotated[int, Meta(ge=0, le=MAX_READ)]
PageSize = Annotated[int, Meta(ge=1, le=MAX_PAGE)]


class Request(Struct, array_like=True, gc=False):
    id: int
    call: Raw
    """A `Call`; or nil, which withdraws the call of this id."""


class Reply(Struct, array_like=True, gc=False):
    id: int
    error: str
    """An error's code, in which case `result` is its message."""
    result: Any


class RawReply(Struct, array_like=True, gc=False):
    """A `Reply` as the SDK reads it, before it knows which type to expect."""

    id: int
    error: str
    result: Raw


class Call(Struct, Generic[Result], tag=True, omit_defaults=True, forbid_unknown_fields=True):
    removes: ClassVar[bool] = False
    """If its repeat finds nothing to remove, the first try did the work."""


class GetServerInfo(Call[records.ServerInfo]):
    pass


class GetMetrics(Call[str]):
    pass


# Tasks.


class Submit(Call[list[records.Task]]):
    target: Target
    capability: Text
    arguments: dict[str, Any] = {}
    words: list[str] = []
    """Further arguments as `NAME=VALUE` text, read by the declared types."""
    timeout: Seconds | None = None
    queue_for: Seconds = 0
    single: bool = False
    """Refuse a target that matches several agents."""
    wait: bool = False
    key: Text | None = None
    """Submissions with the same key, from one user, make their tasks once."""
    first_try: bool = False
    """The key is new, so the server need not look it up."""


class GetTask(Call[records.Task]):
    task_id: Text


class WaitTask(Call[records.Task]):
    task_id: Text
    timeout: Seconds | None = None


class WatchTask(Call[records.Update]):
    task_id: Text
    cursor: records.Cursor
    max_output: ReadSize = MIB
    """The most bytes of each stream in one update; 0 leaves output out."""


class InputMessage(Struct, array_like=True, gc=False):
    data: bytes
    payload: bytes


class SendInput(Call[records.InputPosition]):
    task_id: Text
    after: Offset
    messages: list[InputMessage]


class CancelTask(Call[records.Task]):
    task_id: Text


class ApproveTask(Call[records.Task]):
    task_id: Text
    revision: int = 1
    """Of the message that the approver has read."""


class DenyTask(Call[records.Task]):
    task_id: Text
    reason: Text = ""


class ListTasks(Call[list[records.TaskSummary]]):
    agent: Text | None = None
    capability: Text | None = None
    state: TaskState | None = None
    before: Text | None = None
    limit: PageSize = 100
    submitted_by: Text | None = None
    job_id: Text | None = None


class CountTasks(Call[list[records.TaskCount]]):
    period: Annotated[int, Meta(ge=60, le=7 * 86400)] = 3600
    """Seconds. The last period is the one that holds the present."""
    periods: Annotated[int, Meta(ge=1, le=400)] = 24


# Jobs.


class SubmitJob(Call[jobs.Job]):
    target: Target
    capability: Text
    arguments: dict[str, Any] = {}
    words: list[str] = []
    timeout: Seconds | None = None
    queue_for: Seconds = 0
    key: Text | None = None
    """Submissions with the same key, from one user, make one job."""
    rollout: jobs.Rollout = jobs.Rollout()


class ForecastJob(Call[list[jobs.Forecast]]):
    job: SubmitJob


class RetryJob(Call[jobs.Job]):
    job_id: Text
    failed: bool = True
    arguments: dict[str, Any] = {}
    """With `words`, the job's secrets."""
    words: list[str] = []
    key: Text | None = None


class WaitJob(Call[jobs.Job]):
    job_id: Text
    timeout: Seconds | None = None


class WatchJob(Call[jobs.JobUpdate]):
    job_id: Text
    cursor: Offset = 0
    timeout: Seconds | None = None


class ReadJobTasks(Call[list[records.Task]]):
    job_id: Text
    after: Text = ""


class CancelJob(Call[jobs.Job]):
    job_id: Text


class ApproveJob(Call[jobs.Job]):
    job_id: Text
    approval_id: Text | None = None


class DenyJob(Call[jobs.Job]):
    job_id: Text
    reason: Text = ""


class ListJobs(Call[list[jobs.JobSummary]]):
    capability: Text | None = None
    submitted_by: Text | None = None
    state: jobs.JobState | None = None
    before: Text | None = None
    limit: PageSize = 100


# Schedules.


class AddSchedule(Call[schedules.Schedule]):
    name: access.Name
    cron: Text
    job: SubmitJob
    """Its `key` tells a repeat of this call from another schedule of the same name."""
    time_zone: Text = "UTC"
    overlap: bool = False
    """Start a job even while the one before has not ended."""
    catch_up: Annotated[float, Meta(ge=60, le=366 * 86400)] = CATCH_UP_SECONDS
    """How late a run may still start."""


class ListSchedules(Call[list[schedules.Schedule]]):
    owner: Text | None = None
    after: Text | None = None
    limit: PageSize = DEFAULT_PAGE


class PauseSchedule(Call[schedules.Schedule]):
    name: Text
    paused: bool = True


class RemoveSchedule(Call[None]):
    removes = True
    name: Text


# Agents and invites.


class ListAgents(Call[list[records.Agent]]):
    target: Target | None = None
    online: bool | None = None
    after: Text | None = None
    limit: PageSize = DEFAULT_PAGE


class CountAgents(Call[records.AgentCount]):
    target: Target | None = None


class GetAgent(Call[records.Agent]):
    name: Text


class WaitAgents(Call[list[records.Agent]]):
    target: Target
    timeout: Seconds


class LabelAgent(Call[records.Agent]):
    name: Text
    set: dict[str, str] = {}
    remove: list[str] = []


class RevokeAgent(Call[None]):
    removes = True
    name: Text


class CreateInvite(Call[records.Invite]):
    labels: dict[str, str] = {}
    uses: Annotated[int, Meta(ge=1, le=1_000_000)] = 1
    ttl: Seconds = 3600
    replace: Text | None = None


class ListInvites(Call[list[records.OpenInvite]]):
    after: Text | None = None
    limit: PageSize = DEFAULT_PAGE


class RevokeInvite(Call[None]):
    removes = True
    invite_id: Text


# The CA, nodes and capabilities.


class GetCa(Call[records.Authorities]):
    pass


class RotateCa(Call[records.Authorities]):
    pass


class RetireCa(Call[records.Authorities]):
    force: bool = False


class ListNodes(Call[list[records.Node]]):
    pass


class DrainNode(Call[records.Node]):
    name: Text
    timeout: Seconds | None = None


class ListCapabilities(Call[list[records.Capability]]):
    pass


class ReloadCapabilities(Call[list[str]]):
    """Answers with a line for each file that did not load."""


class GetCapability(Call[records.Capability]):
    name: Text


# Artifacts.


class ListArtifacts(Call[list[records.Artifact]]):
    task_id: Text | None = None
    limit: PageSize = 100
    owner: Text | None = None
    before: Text | None = None


class GetArtifact(Call[records.Artifact]):
    artifact_id: Text


class ReadArtifact(Call[records.Chunk]):
    """Waits for all `size` bytes while the artifact grows, so a short result marks its end."""

    artifact_id: Text
    offset: Offset
    size: ReadSize
    compress: bool = False
    """Where that pays."""


class CreateArtifact(Call[records.Artifact]):
    name: Text
    key: Text


class AppendArtifact(Call[None]):
    artifact_id: Text
    offset: Offset
    data: bytes
    compressed: bool = False
    """As in a `Chunk`."""


class FinishArtifact(Call[records.Artifact]):
    artifact_id: Text
    digest: Text | None = None


class DeleteArtifact(Call[None]):
    removes = True
    artifact_id: Text


# Users, tokens, roles and the audit log.


class ListUsers(Call[list[access.User]]):
    role: Text | None = None
    after: Text | None = None
    limit: PageSize = DEFAULT_PAGE


class AddUser(Call[access.NewToken]):
    name: access.Name
    role: Text
    ttl: Seconds = TOKEN_SECONDS


class SetUserRole(Call[access.User]):
    name: Text
    role: Text


class RemoveUser(Call[None]):
    removes = True
    name: Text


class SetPassword(Call[None]):
    name: Text
    password: Text | None
    """None removes it."""
    current: Text | None = None
    """Needed from anyone but an admin."""


class CreateSignInLink(Call[access.SignInLink]):
    pass


class ListTokens(Call[list[access.Token]]):
    user: Text | None = None
    after: Text | None = None
    limit: PageSize = DEFAULT_PAGE


class CreateToken(Call[access.NewToken]):
    user: Text
    ttl: Seconds = TOKEN_SECONDS


class RevokeToken(Call[None]):
    removes = True
    token_id: Text


class ListRoles(Call[list[access.Role]]):
    pass


class SaveRole(Call[access.Role]):
    name: access.Name
    definition: access.RoleDefinition


class RemoveRole(Call[None]):
    removes = True
    name: Text


class ListApprovalRules(Call[list[access.ApprovalRule]]):
    pass


class SaveApprovalRule(Call[access.ApprovalRule]):
    rule: access.ApprovalRule


class RemoveApprovalRule(Call[None]):
    removes = True
    name: Text


class ReadAudit(Call[list[str]]):
    after: Offset = 0
    before: Offset | None = None
    limit: PageSize = 1000
    newest_first: bool = False
    actor: Text | None = None
    action: Text | None = None
    """An action, or the start of one, such as `task.`."""
    agent: Text | None = None
    task_id: Text | None = None


@cache
def result_decoder(kind: Any) -> Decoder[Any]:
    """Of what a call of that kind answers; or any other struct whose base names its result."""
    return Decoder(kind.__orig_bases__[0].__args__[0])


def without_bulk(value: object) -> tuple[object, bytes]:
    """A call or a result with `STAND_IN` for the chunk that it carries, and that chunk."""
    if isinstance(value, _CARRIERS) and len(value.data) >= LEAST_BULK:
        return replace(value, data=STAND_IN), value.data
    if isinstance(value, records.Update) and value.output:
        first, bulk = without_bulk(value.output[0])
        return replace(value, output=[first, *value.output[1:]]), bulk
    return value, b""


_CARRIERS = (AppendArtifact, records.Chunk, records.Output)
