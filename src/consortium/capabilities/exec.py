"""Run a command, with live output."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from consortium.framework.agents import (
    BaseAgentCapability,
    Failure,
    Success,
    TaskStreamClosedError,
)
from consortium.framework.options import DictionaryValueOption, ListValueOption, SingleValueOption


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
    ]

    @classmethod
    def takes_input(cls, arguments: dict[str, Any]) -> bool:
        return bool(arguments["interactive"])

    async def on_execute(self) -> Success | Failure:
        if not self.task.arguments["interactive"]:
            return await self._receive()
        with forwarding_input(self):
            return await self._receive()

    async def _receive(self) -> Success | Failure:
        while (message := await self.recv_from_agent()).payload:
            stream = message.data.get("stream")
            await self.write_output(
                message.payload.data, "stderr" if stream == "stderr" else "stdout"
            )
            self.checkpoint_if_due()
        data = {"stdout": "", "stderr": ""} | message.data
        for name in ("stdout", "stderr"):
            if isinstance(rest := data[name], bytes):
                await self.write_output(rest, name)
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
