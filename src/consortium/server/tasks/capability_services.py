"""`self.services` for one task. Each call is made as the task's submitter."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from consortium.errors import InvalidRequestError, PermissionDeniedError
from consortium.framework.agents import Services
from consortium.protocol import calls, records
from consortium.server.access.caller import Caller
from consortium.server.catalogue import Catalogue
from consortium.server.fleet.roster import Roster
from consortium.server.tasks.run import TaskRun
from consortium.server.tasks.runtime import TaskRuntime

if TYPE_CHECKING:
    from consortium.server.tasks.service import Tasks

_LONGEST_ID = 256

T = TypeVar("T")


@dataclass
class _Agents:
    _roster: Roster

    async def get(self, name: str) -> records.Agent:
        return self._roster.get(name).record()

    async def list(self, target: str | None = None) -> list[records.Agent]:
        return [member.record() for member in self._roster.select(target)]


@dataclass
class _Capabilities:
    _catalogue: Catalogue

    async def get(self, name: str) -> records.Capability:
        return self._catalogue.get(name).record()

    async def list(self) -> list[records.Capability]:
        return [offering.record() for offering in self._catalogue.all()]


@dataclass
class _Children:
    _tasks: "Tasks"
    _parent: TaskRun
    _runtime: TaskRuntime

    @property
    def _caller(self) -> Caller:
        return self._parent.resources.directory.caller(self._parent.heading.submitted_by)

    async def _perform(self, call: calls.Call[T]) -> T:
        if self._parent.moved:
            raise asyncio.CancelledError  # Its children, and their numbers, are another node's.
        return await self._tasks.perform(self._caller, call, self._parent.request.depth + 1)

    async def submit(
        self,
        agent: str,
        capability: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> records.Task:
        parent = self._parent
        # Numbered, so that a resumed parent finds the children that it had started.
        self._runtime.children += 1
        fields = {
            "target": agent,
            "capability": capability,
            "arguments": dict(arguments or {}),
            "timeout": timeout,
            "single": True,
            "key": f"{parent.heading.id}/{self._runtime.children}",
            "first_try": not parent.recovered,
        }
        try:
            call = msgspec.convert(fields, calls.Submit)
        except msgspec.ValidationError as error:
            raise InvalidRequestError(f"cannot start that task: {error}") from None
        try:
            return (await self._perform(call))[0]
        except PermissionDeniedError as error:
            parent.resources.directory.denials.record(self._caller.name, call, error)
            raise

    async def run(
        self,
        agent: str,
        capability: str,
        arguments: Mapping[str, Any] | None = None,
        *,
        timeout: float | None = None,
    ) -> records.Task:
        child = await self.submit(agent, capability, arguments, timeout=timeout)
        try:
            return await self.wait(child.id)
        except asyncio.CancelledError:
            if not self._parent.resources.stopping:
                await self.cancel(child.id)
            raise

    async def get(self, task_id: str) -> records.Task:
        return await self._perform(calls.GetTask(str(task_id)[:_LONGEST_ID]))

    async def wait(self, task_id: str) -> records.Task:
        return await self._perform(calls.WaitTask(str(task_id)[:_LONGEST_ID]))

    async def cancel(self, task_id: str) -> records.Task:
        return await self._perform(calls.CancelTask(str(task_id)[:_LONGEST_ID]))


def services_for(tasks: "Tasks", run: TaskRun, runtime: TaskRuntime) -> Services:
    return Services(
        agents=_Agents(run.resources.roster),
        tasks=_Children(tasks, run, runtime),
        artifacts=run.artifacts,
        capabilities=_Capabilities(run.resources.catalogue),
    )
