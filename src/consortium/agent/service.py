"""The running agent: its parts put together, and taken down in order."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial
from pathlib import Path

from consortium.agent.identity import Identity
from consortium.agent.journal import SPOOL_QUOTA, Journal
from consortium.agent.registry import HandlerRegistry
from consortium.agent.runtime import Runtime
from consortium.agent.status import write_status
from consortium.agent.uplink import Uplink
from consortium.link.socket import HEARTBEAT_SECONDS
from consortium.support.files import lock_folder
from consortium.support.signals import deadline_after
from consortium.support.worker import Worker

DRAIN_SECONDS = 10.0
HANDOVER_FOLDER = "left-running"
_CLEAN_UP_SECONDS = 10.0
_DELIVERY_SECONDS = 2.0
# `status` holds the lock for an instant to see whether an agent runs.
_LOCK_SECONDS = 0.5

log = logging.getLogger("consortium.agent")


class AgentService:
    def __init__(
        self,
        folder: Path,
        handlers: HandlerRegistry,
        *,
        drain: float = DRAIN_SECONDS,
        heartbeat: float = HEARTBEAT_SECONDS,
        spool_quota: int = SPOOL_QUOTA,
        make_uplink: Callable[..., Uplink] = Uplink,
        journal_worker: Worker | None = None,
    ) -> None:
        self._folder = folder
        self._handlers = handlers
        self._drain = drain
        self._heartbeat = heartbeat
        self._spool_quota = spool_quota
        self._make_uplink = make_uplink
        self._journal_worker = journal_worker
        self._stops = 0
        self._keep_commands = False
        self.runtime: Runtime | None = None

    def stop(self, *, keep_commands: bool = False) -> None:
        """The first call lets running tasks finish, for the drain time. A second ends them now.

        Their commands outlive them if every call says so.
        """
        self._keep_commands = keep_commands and (self._keep_commands or not self._stops)
        self._stops += 1
        if self.runtime:
            self.runtime.changed.notify()

    async def run(self) -> None:
        identity = Identity.load(self._folder)
        with ExitStack() as stack:
            stack.enter_context(lock_folder(self._folder, "agent", patience=_LOCK_SECONDS))
            write_status(self._folder, False, "starting")
            journal = Journal(self._folder, self._spool_quota, self._journal_worker)
            stack.callback(journal.close)
            runtime = stack.enter_context(closing(Runtime(self._folder, self._handlers, journal)))
            self.runtime = runtime
            for problem in [*self._handlers.problems, runtime.policy.problem()]:
                if problem:
                    log.error("%s", problem)
            report = partial(write_status, self._folder)
            uplink = self._make_uplink(identity, runtime, report, self._heartbeat)
            async with asyncio.TaskGroup() as group:
                linking = group.create_task(uplink.run())
                await _until(runtime, lambda: self._stops > 0, None)
                uplink.accepting = False
                uplink.tell_status()
                await self._wind_down(runtime)
                linking.cancel()

    async def _wind_down(self, runtime: Runtime) -> None:
        if runtime.executions:
            count = len(runtime.executions)
            log.info("Stopping: %d running task(s) get %g s to finish.", count, self._drain)
        await _until(runtime, lambda: not runtime.executions or self._stops > 1, self._drain)
        handover = self._folder.absolute() / HANDOVER_FOLDER
        runtime.interrupt_all(handover if self._keep_commands else None)
        await _until(runtime, lambda: not runtime.executions, _CLEAN_UP_SECONDS)
        await _until(runtime, lambda: not (runtime.lines and runtime.socket), _DELIVERY_SECONDS)


async def _until(runtime: Runtime, condition: Callable[[], bool], timeout: float | None) -> None:
    deadline = deadline_after(timeout)
    with suppress(TimeoutError):
        while not condition():
            await runtime.changed.wait(deadline)
