"""One `exec` task, from its submission until nothing of it is left running or lying about."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Any

from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from ansible_collections.consortium.fleet.plugins.plugin_utils.escalation import Escalation
from consortium.client import AsyncClient, ConsortiumError, Task, TaskState

_STDOUT_ARTIFACT = "stdout.bin"
_CLEAN_UP_SECONDS = 5.0
_PRESENCE_SECONDS = 1.0
_UNREACHABLE = (TaskState.EXPIRED, TaskState.INTERRUPTED)

display = Display()


class Command:
    def __init__(
        self,
        agent: str,
        arguments: dict[str, Any],
        chunks: Iterable[bytes] | None,
        on_stdout: Callable[[bytes], object],
        escalation: Escalation | None,
    ) -> None:
        self._agent = agent
        self._arguments = arguments | {"interactive": chunks is not None or escalation is not None}
        self._chunks = chunks or ()
        self._stderr = bytearray()
        self._sinks = {"stdout": on_stdout, "stderr": self._stderr.extend}
        self._escalation = escalation
        self._answers: asyncio.Queue[bytes | None] = asyncio.Queue()
        """For the become program. None follows the last."""
        self._started = asyncio.Event()
        self._ended: Task | None = None

    async def run(self, client: AsyncClient, reconnect_for: float) -> tuple[int, bytes]:
        """The exit code and stderr. However this ends, it does not leave the task running."""
        submission = asyncio.create_task(
            client.submit(self._agent, "builtin.exec", self._arguments)
        )
        try:
            task = await self._see_through(client, await asyncio.shield(submission), reconnect_for)
            code = self._exit_code(task)
            for artifact_id in _stdout_artifacts(task):
                async for chunk in client.read_artifact(artifact_id):
                    self._sinks["stdout"](chunk)
            return code, bytes(self._stderr)
        finally:
            await self._clean_up(client, submission)

    async def _see_through(self, client: AsyncClient, task: Task, reconnect_for: float) -> Task:
        if task.state is TaskState.AWAITING_APPROVAL:
            display.warning(f"{self._agent} waits for `consortium tasks approve {task.id}`.")
        watching = asyncio.create_task(self._watch(client, task.id))
        helpers = [self._require_presence(client, reconnect_for)]
        if self._arguments["interactive"]:
            helpers.append(client.send_input(task.id, self._input()))
        if self._escalation:
            helpers.append(self._limit_escalation(self._escalation))
        running = [watching, *map(asyncio.create_task, helpers)]
        try:
            for first in asyncio.as_completed(running):
                await first
                if watching.done():
                    break
            return watching.result()
        finally:
            for each in running:
                each.cancel()
            await asyncio.gather(*running, return_exceptions=True)

    async def _watch(self, client: AsyncClient, task_id: str) -> Task:
        async for update in client.watch(task_id):
            if update.cursor.state is TaskState.RUNNING:
                self._started.set()
            for output in update.output:
                self._hear(output.stream, output.data)
            self._ended = update.task
        assert self._ended
        return self._ended

    def _hear(self, stream: str, data: bytes) -> None:
        escalation = self._escalation
        if escalation is None or escalation.settled:
            self._sinks[stream](data)
            return
        if answer := escalation.hear(stream, data):
            self._answers.put_nowait(answer)
        if escalation.settled:
            self._answers.put_nowait(None)
            for name, heard in escalation.heard.items():
                self._sinks[name](heard)

    async def _input(self) -> AsyncIterator[bytes | dict[str, Any]]:
        while self._escalation and (answer := await self._answers.get()):
            yield answer
        # After a refusal, the end of input is what makes the become program give up.
        if self._escalation is None or self._escalation.succeeded:
            for chunk in self._chunks:
                yield chunk
        yield {"end": True}

    async def _limit_escalation(self, escalation: Escalation) -> None:
        await self._started.wait()
        await asyncio.sleep(escalation.timeout)
        if not escalation.settled:
            raise AnsibleConnectionFailure(escalation.explain_timeout())

    async def _require_presence(self, client: AsyncClient, reconnect_for: float) -> None:
        """The server waits far longer for a running task's agent than a play should."""
        await self._started.wait()
        absent = 0.0
        while absent <= reconnect_for:
            await asyncio.sleep(_PRESENCE_SECONDS)
            online = (await client.get_agent(self._agent)).online
            absent = 0 if online else absent + _PRESENCE_SECONDS
        raise AnsibleConnectionFailure(
            f"The agent {self._agent} went offline during a command, and was not back within "
            f"{reconnect_for:g} s. To wait longer, set consortium_reconnect_for."
        )

    def _exit_code(self, task: Task) -> int:
        code = task.data.get("exit_code")
        if task.state not in (TaskState.SUCCEEDED, TaskState.FAILED) or not isinstance(code, int):
            raise _failure(task)
        if self._escalation and not self._escalation.succeeded:
            raise AnsibleError(self._escalation.explain_failure())
        return code

    async def _clean_up(self, client: AsyncClient, submission: asyncio.Task[Task]) -> None:
        try:
            async with asyncio.timeout(_CLEAN_UP_SECONDS):
                await asyncio.wait([submission])
                if submission.exception():
                    return
                task = self._ended or await client.cancel(submission.result().id)
                if not task.state.is_final and self._arguments.get("stdout_as_artifact"):
                    task = await client.wait(task.id)
                for artifact_id in _stdout_artifacts(task):
                    await client.delete_artifact(artifact_id)
        except (ConsortiumError, TimeoutError) as error:
            display.warning(
                f"A task on {self._agent} may still be running, or its stdout still stored: "
                f"{str(error) or 'No answer in time.'} See `consortium tasks list`."
            )
        finally:
            submission.cancel()


def _stdout_artifacts(task: Task) -> list[str]:
    return [artifact.id for artifact in task.artifacts if artifact.name == _STDOUT_ARTIFACT]


def _failure(task: Task) -> Exception:
    if task.state is TaskState.EXPIRED:
        # The advice that follows names an option of the command line.
        reason = task.message.partition(" To wait for it")[0]
    else:
        reason = f"The task {task.id} on {task.agent} ended {task.state}: {task.message}"
    kind = AnsibleConnectionFailure if task.state in _UNREACHABLE else AnsibleError
    failure: Exception = kind(reason)
    return failure
