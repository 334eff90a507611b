"""Every call that the API answers, with what it takes to make it.

REST and the SDK's socket both come through `perform`. A call that is not in the table is refused.
"""

from collections.abc import Awaitable, Callable
from enum import Enum
from functools import partial
from typing import Any, TypeVar, cast

from consortium import __version__
from consortium.errors import PermissionDeniedError
from consortium.protocol import calls, records
from consortium.protocol.access import NewToken, Right
from consortium.server.access import audit
from consortium.server.access.caller import Caller, Session
from consortium.server.access.sign_in import SignIns
from consortium.server.api.agent_operations import AgentOperations
from consortium.server.api.artifact_operations import ArtifactOperations
from consortium.server.api.node_operations import drain_node, list_nodes
from consortium.server.api.user_operations import UserOperations
from consortium.server.artifacts.uploads import Uploads
from consortium.server.certificates.rotation import Rotation
from consortium.server.cluster import errands
from consortium.server.fleet.invites import Invites
from consortium.server.jobs.service import Jobs
from consortium.server.monitoring import Monitoring
from consortium.server.reloading import reload_capabilities
from consortium.server.schedules.service import Schedules
from consortium.server.tasks import listing
from consortium.server.tasks.counts import count_tasks
from consortium.server.tasks.permissions import require_right
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.service import Perform, Tasks
from consortium.support.futures import see_through

SERVER_FAULT = "The server failed. Its log says why."
MAX_ERROR = 4000
"""Characters of a refusal, which may quote what the caller sent."""

T = TypeVar("T")
Operation = Callable[[Any, Any], Awaitable[Any]]
"""Takes the caller, or under `Need.SESSION` their session; and the call."""
Operations = dict[type[calls.Call[Any]], Operation]


class Need(Enum):
    TOKEN = "any valid token"
    SESSION = "any valid token, on which the operation then acts"
    GRANT = "a grant on, or ownership of, the thing named: the operation itself looks"


class Api:
    def __init__(
        self,
        resources: Resources,
        tasks: Tasks,
        jobs: Jobs,
        schedules: Schedules,
        invites: Invites,
        uploads: Uploads,
        rotation: Rotation,
    ) -> None:
        self._resources = resources
        self._tasks = tasks
        self._route: Perform = self.execute
        if node := resources.node:
            self._route, node.router.execute = node.router.perform, self.execute
        tasks.perform = self._route
        self.monitoring = Monitoring(tasks.dispatcher)
        directory = resources.directory
        self.catalogue = resources.catalogue
        self.sign_ins = SignIns(directory, resources.database.writer)
        agents = AgentOperations(resources, tasks.dispatcher)
        artifacts = ArtifactOperations(resources, uploads, tasks.dispatcher)
        users = UserOperations(resources, tasks)
        by_need: dict[Need | Right, Operations] = {
            Need.TOKEN: {
                calls.GetServerInfo: self._server_info,
                calls.GetMetrics: self.monitoring.metrics,
                calls.ListAgents: agents.select,
                calls.CountAgents: agents.count,
                calls.GetAgent: agents.get,
                calls.WaitAgents: agents.wait,
                calls.GetCa: rotation.show,
                calls.ListCapabilities: self._list_capabilities,
                calls.GetCapability: self._get_capability,
                calls.ListNodes: partial(list_nodes, resources),
                calls.ListRoles: users.list_roles,
                calls.ListApprovalRules: users.list_rules,
            },
            Need.SESSION: {calls.CreateSignInLink: self.sign_ins.create_link},
            Need.GRANT: {
                calls.Submit: lambda w, c: (tasks.submit if c.single else jobs.submit_tasks)(w, c),
                calls.GetTask: lambda who, call: tasks.get(who, call.task_id),
                calls.WaitTask: lambda who, call: tasks.wait(who, call.task_id, call.timeout),
                calls.WatchTask: tasks.watch,
                calls.CancelTask: lambda who, call: tasks.cancel(who, call.task_id),
                calls.ApproveTask: lambda who, c: tasks.decide(who, c.task_id, c.revision),
                calls.DenyTask: lambda who, c: tasks.decide(who, c.task_id, None, c.reason),
                calls.ListTasks: partial(listing.list_tasks, resources),
                calls.CountTasks: lambda who, call: count_tasks(resources.database, who, call),
                calls.SendInput: tasks.send_input,
                calls.SubmitJob: jobs.submit,
                calls.ForecastJob: jobs.forecast,
                calls.RetryJob: jobs.retry,
                calls.WaitJob: jobs.wait,
                calls.WatchJob: jobs.watch,
                calls.ReadJobTasks: jobs.read_tasks,
                calls.CancelJob: jobs.cancel,
                calls.ApproveJob: jobs.approve,
                calls.DenyJob: jobs.deny,
                calls.ListJobs: jobs.summaries,
                calls.ListArtifacts: partial(listing.list_artifacts, resources),
                calls.GetArtifact: artifacts.get,
                calls.ReadArtifact: artifacts.read,
                calls.CreateArtifact: artifacts.create,
                calls.AppendArtifact: artifacts.append,
                calls.FinishArtifact: artifacts.finish,
                calls.DeleteArtifact: artifacts.delete,
                calls.SetPassword: self.sign_ins.set_password,
                calls.AddSchedule: schedules.add,
                calls.ListSchedules: schedules.select,
                calls.PauseSchedule: schedules.pause,
                calls.RemoveSchedule: schedules.remove,
                calls.ListTokens: users.list_tokens,
                calls.RevokeToken: users.revoke_token,
            },
            Right.LABEL: {calls.LabelAgent: agents.label},
            Right.ENROL: {
                calls.CreateInvite: invites.create,
                calls.ListInvites: invites.select,
                calls.RevokeInvite: invites.revoke,
                calls.RevokeAgent: agents.revoke,
            },
            Right.AUDIT: {
                calls.ReadAudit: lambda _, call: audit.read_lines(resources.database, call),
            },
            Right.ADMINISTER: {
                calls.ListUsers: users.list_users,
                calls.AddUser: directory.add_user,
                calls.SetUserRole: directory.set_user_role,
                calls.RemoveUser: users.remove_user,
                calls.CreateToken: directory.create_token,
                calls.SaveRole: directory.save_role,
                calls.RemoveRole: directory.remove_role,
                calls.SaveApprovalRule: users.save_rule,
                calls.RemoveApprovalRule: directory.remove_rule,
                calls.ReloadCapabilities: lambda who, _: reload_capabilities(resources, who.name),
                calls.DrainNode: partial(drain_node, resources),
                calls.RotateCa: rotation.rotate,
                calls.RetireCa: rotation.retire,
            },
        }
        self.table = {
            kind: (need, operation)
            for need, operations in by_need.items()
            for kind, operation in operations.items()
        }
        # These store a change and then put it in force, so they go on if their caller leaves.
        self._seen_through = {
            *by_need[Right.LABEL],
            *by_need[Right.ADMINISTER],
            calls.ApproveJob,
            calls.RevokeInvite,
            calls.SetPassword,
            calls.DeleteArtifact,
        }

    async def perform(self, session: Session, call: calls.Call[T]) -> T:
        self.require_service()
        session.check()
        need, caller = self.table[type(call)][0], session.caller
        try:
            if isinstance(need, Right):
                require_right(caller, need)
            return await self._route(session if need is Need.SESSION else caller, call, 0)
        except PermissionDeniedError as error:
            self._resources.directory.denials.record(caller.name, call, error)
            raise

    def execute(self, who: Caller | Session, call: calls.Call[T], depth: int) -> Awaitable[T]:
        """On this node, for a caller who has been let in. `depth` is that of a task that calls."""
        if depth and isinstance(call, calls.Submit) and isinstance(who, Caller):
            return cast(Awaitable[T], self._tasks.submit(who, call, depth))
        work = self.table[kind := type(call)][1](who, call)
        return see_through(work) if kind in self._seen_through else work

    def require_service(self) -> None:
        if self._resources.node:
            self._resources.node.require_lease()

    async def sign_in(self, proof: str, address: str, name: str | None = None) -> NewToken:
        """By a link's code; or, with a name, by a password. In a cluster the leader decides."""
        if node := self._resources.node:
            return await node.ask_leader(errands.SignIn(proof, address, name))
        return await self.sign_ins.sign_in(proof, address, name)

    async def _server_info(self, caller: Caller, _: calls.GetServerInfo) -> records.ServerInfo:
        problems = self._resources.catalogue.problems
        return records.ServerInfo(__version__, caller.name, caller.role.name, problems)

    async def _list_capabilities(self, *_: object) -> list[records.Capability]:
        return [offering.record() for offering in self._resources.catalogue.all()]

    async def _get_capability(self, _: Caller, call: calls.GetCapability) -> records.Capability:
        return self._resources.catalogue.get(call.name).record()
