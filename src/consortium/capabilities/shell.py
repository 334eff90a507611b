"""An interactive terminal, recorded as an asciicast (version 2)."""

import codecs
import json
import time
from typing import Any

from consortium.capabilities.exec import forwarding_input
from consortium.framework.agents import (
    ArtifactWriter,
    BaseAgentCapability,
    Failure,
    Success,
    TaskOutputMessageModel,
)
from consortium.framework.options import SingleValueOption

RECORDING = "shell.cast"


def _cells(name: str, description: str, default: int) -> SingleValueOption:
    return SingleValueOption(
        name=name,
        description=description,
        value_type=int,
        default_value=default,
        greater_than=0,
        less_than_or_equal_to=10_000,
    )


class Shell(BaseAgentCapability):
    name = "shell"
    description = "Open a terminal. What it shows is recorded; what is typed is not."
    mitre_attack_techniques = {"T1059"}
    options = [
        SingleValueOption(
            name="term",
            description="The terminal's type.",
            default_value="xterm-256color",
            validating_regex=r"[\w.+-]{1,64}",
        ),
        _cells("cols", "Its width, in characters.", 80),
        _cells("rows", "Its height, in lines.", 24),
        SingleValueOption(name="user", description="The user to be, if not the agent's own."),
    ]

    @classmethod
    def takes_input(cls, arguments: dict[str, Any]) -> bool:
        return True

    async def on_execute(self) -> Success | Failure:
        with forwarding_input(self):
            first = await self.recv_from_agent()
            if not first.success and "exit_code" not in first.data:  # It never started.
                return Failure(first)
            recording = self.services.artifacts.create(RECORDING)
            try:
                return await self._record(recording, first)
            finally:
                await recording.close()

    async def _record(
        self, recording: ArtifactWriter, message: TaskOutputMessageModel
    ) -> Success | Failure:
        async def add(line: object) -> None:
            await recording.write(json.dumps(line).encode() + b"\n")

        arguments = self.task.arguments
        await add(
            {
                "version": 2,
                "width": arguments["cols"],
                "height": arguments["rows"],
                "timestamp": int(time.time()),
                "env": {"TERM": arguments["term"]},
            }
        )
        started = time.monotonic()
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        while True:
            seconds = round(time.monotonic() - started, 6)
            if message.payload:
                await add([seconds, "o", decode(message.payload.data)])
                await self.write_output(message.payload.data)
            elif "cols" in message.data:
                await add([seconds, "r", "{cols:d}x{rows:d}".format_map(message.data)])
            else:
                return Success(message) if message.success else Failure(message)
            message = await self.recv_from_agent()
