"""Run a command, with live output."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from consortium.framework.agents import (
    BaseAgentCapability,
    Failure,
    Success,
    TaskStreamClosedError,
)
from consortium.framework.options import DictionaryValueOption, ListValueOption, SingleValueOption

Write = Callable[[bytes], Awaitable[None]]


class Exec(BaseAgentCapability):
    name = "exec"
    description = "Run a command."
    resumable = True
    mitre_attack_techniques = {"T1059"}
    options = [
        SingleValueOption(name="command", description="A line for the shell. Give this or argv."),
        ListValueOption(name="argv", description="A program and its arguments, with no shell."),
        SingleValueOption(name="cwd", description="The folder to run in, if not the user's home."),
        DictionaryValueOption(name="env", description="Variables to add to the environment."),
        SingleValueOption(name="stdin", description="Text for the command's input."),
        SingleValueOption(name="user", description="The user to run as, if not the agent's own."),
        SingleValueOption(
            name="interactive",
            description="Take input from the submitter while the command runs.",
            value_type=bool,
            default_value=False,
        ),
        SingleValueOption(
            name="stream",
            description="Send all output as it comes. If false, send its start at the end.",
            value_type=bool,
            default_value=True,
        ),
        SingleValueOption(
            name="stdout_as_artifact",
            description="Put stdout only in an artifact, which can be deleted.",
            value_type=bool,
            default_value=False,
        ),
    ]

    @classmethod
    def takes_input(cls, arguments: dict[str, Any]) -> bool:
        return bool(arguments["interactive"])

    async def on_execute(self) -> Success | Failure:
        with forwarding_input(self) if self.task.arguments["interactive"] else nullcontext():
            if not self.task.arguments["stdout_as_artifact"]:
                return await self._receive(self.write_output)
            artifact = self.services.artifacts.create("stdout.bin")
            try:
                return await self._receive(artifact.write)
            except BaseException:
                artifact.discard()
                raise

    async def _receive(self, write_stdout: Write) -> Success | Failure:
        writers: dict[str, Write] = {
            "stdout": write_stdout,
            "stderr": partial(self.write_output, stream="stderr"),
        }
        while (message := await self.recv_from_agent()).payload:
            stream = "stderr" if message.data.get("stream") == "stderr" else "stdout"
            await writers[stream](message.payload.data)
            self.checkpoint_if_due()
        data = {"stdout": "", "stderr": ""} | message.data
        if self.task.arguments["stdout_as_artifact"] and isinstance(data["stdout"], str):
            data["stdout"] = data["stdout"].encode()
        for name, write in writers.items():
            if isinstance(rest := data[name], bytes):
                await write(rest)
                data[name] = ""
        return (Success if message.success else Failure)(message, data=data)


@contextmanager
def forwarding_input(capability: BaseAgentCapability) -> Iterator[None]:
    """Pass the submitter's input to the handler, and tell it if the submitter goes away."""

    async def forward() -> None:
        try:
            await capability.forward_operator_input()
        except Exception as error:  # However the input failed, the handler must hear of it.
            capability.event_logger.error(f"The input failed: {error}")
        with suppress(TaskStreamClosedError):
            await capability.send_to_agent({"lost": True})

    forwarding = asyncio.create_task(forward())
    try:
        yield
    finally:
        forwarding.cancel()
