"""The SDK's methods for jobs."""

import asyncio
from collections.abc import AsyncGenerator, Mapping, Sequence
from functools import partial
from typing import Any, TypedDict, Unpack

from consortium.client.connection import Connection
from consortium.client.paging import collect
from consortium.protocol import calls
from consortium.protocol.data import encode_data
from consortium.protocol.jobs import Amount, Forecast, Job, JobState, JobSummary, JobUpdate, Rollout
from consortium.protocol.records import Task
from consortium.support.ids import IdSource

Arguments = Mapping[str, Any] | None


class SubmitOptions(TypedDict, total=False):
    timeout: float | None
    """Seconds that the task may run."""
    queue_for: float
    """Seconds that it may wait for an agent that is offline."""
    idempotency_key: str
    """A call that repeats a key gets what the first one made, and starts nothing."""
    words: Sequence[str]
    """Further arguments as `NAME=VALUE` text, read by their declared types."""


class JobOptions(SubmitOptions, total=False):
    """Adds the fields of a `Rollout`."""

    batch: Amount | None
    """How many hosts run at a time: a number, or a share such as `"25%"`."""
    canary: bool
    """The first host runs alone, and its failure stops the job."""
    pause: float
    """Seconds between batches."""
    max_fail: Amount | None
    """No more hosts start once more than this number or share have not succeeded."""
    online: bool
    """Leave out the agents that are offline at submission."""


class Jobs:
    """Part of `AsyncClient`."""

    _connection: Connection
    _keys: IdSource

    async def run_many(
        self, target: str, capability: str, arguments: Arguments = None, **o: Unpack[JobOptions]
    ) -> list[Task]:
        """Run a job, and return its ended tasks in the order of their agents' names."""
        job = await self.submit_job(target, capability, arguments, **o)
        tasks = [task async for update in self.watch_job(job.id) for task in update.ended]
        return sorted(tasks, key=lambda task: task.id)

    async def submit_many(
        self, target: str, capability: str, arguments: Arguments = None, **o: Unpack[JobOptions]
    ) -> list[Task]:
        """Start a job, and return its tasks as they are stored."""
        return await self.job_tasks((await self.submit_job(target, capability, arguments, **o)).id)

    async def submit_job(
        self, target: str, capability: str, arguments: Arguments = None, **o: Unpack[JobOptions]
    ) -> Job:
        """Start a task on each agent that `target` matches now, and return once all are stored."""
        return await self._connection.call(self._job(target, capability, arguments, **o))

    async def dry_run(
        self, target: str, capability: str, arguments: Arguments = None, **o: Unpack[JobOptions]
    ) -> list[Forecast]:
        """What `submit_job` would do on each agent. Nothing is stored."""
        call = calls.ForecastJob(self._job(target, capability, arguments, **o))
        return await self._connection.call(call)

    async def get_job(self, job_id: str) -> Job:
        """The job as it stands, with its count of tasks by state."""
        return await self._connection.call(calls.WaitJob(job_id, 0))

    async def wait_job(self, job_id: str, timeout: float | None = None) -> Job:
        """The job once it has ended. Raises TimeoutError, and leaves the job running."""
        async with asyncio.timeout(timeout):
            return await self._connection.call(calls.WaitJob(job_id))

    async def watch_job(
        self, job_id: str, *, every: float | None = None
    ) -> AsyncGenerator[JobUpdate, None]:
        """Each of its tasks once, as they end. With `every`, an update at least that often."""
        cursor = 0
        while True:
            update = await self._connection.call(calls.WatchJob(job_id, cursor, every))
            yield update
            if update.last:
                return
            cursor = update.cursor

    async def job_tasks(self, job_id: str) -> list[Task]:
        """All its tasks as they are stored, in the order in which they start."""
        tasks: list[Task] = []
        while page := await self._connection.call(
            calls.ReadJobTasks(job_id, tasks[-1].id if tasks else "")
        ):
            tasks += page
        return tasks

    async def list_jobs(
        self,
        *,
        capability: str | None = None,
        submitted_by: str | None = None,
        state: JobState | None = None,
        before: str | None = None,
        limit: int | None = 100,
    ) -> list[JobSummary]:
        """Newest first. For the next page, pass the last id as `before`."""
        ask = partial(calls.ListJobs, capability, submitted_by, state)
        return await collect(self._connection, ask, "id", before, limit)

    async def cancel_job(self, job_id: str) -> Job:
        """Start no more hosts, and ask those that run to stop. `wait_job` tells when they have."""
        return await self._connection.call(calls.CancelJob(job_id))

    async def retry_job(
        self,
        job_id: str,
        secrets: Arguments = None,
        *,
        failed: bool = True,
        words: Sequence[str] = (),
        idempotency_key: str | None = None,
    ) -> Job:
        """A new job like an ended one: for the hosts that did not succeed, or for all."""
        key = idempotency_key or self._keys.next()
        call = calls.RetryJob(job_id, failed, dict(secrets or ()), list(words), key)
        return await self._connection.call(call)

    async def approve_job(self, job_id: str, approval_id: str | None = None) -> Job:
        """Approve one of the job's `approvals`: by default, the message as it was submitted."""
        return await self._connection.call(calls.ApproveJob(job_id, approval_id))

    async def deny_job(self, job_id: str, reason: str = "") -> Job:
        """End its waiting tasks as `denied`, and start no more hosts."""
        return await self._connection.call(calls.DenyJob(job_id, reason))

    def _job(
        self,
        target: str,
        capability: str,
        arguments: Arguments,
        *,
        timeout: float | None = None,
        queue_for: float = 0,
        idempotency_key: str | None = None,
        words: Sequence[str] = (),
        **rollout: Any,
    ) -> calls.SubmitJob:
        encode_data(arguments)
        given, key = dict(arguments or ()), idempotency_key or self._keys.next()
        return calls.SubmitJob(
            target, capability, given, list(words), timeout, queue_for, key, Rollout(**rollout)
        )
