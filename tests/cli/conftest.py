import pytest

from tests.processes import Fleet

CAPABILITIES = """
import asyncio

from consortium.framework.agents import BaseAgentCapability, Failure, Success
from consortium.framework.options import (
    ChoiceValueOption, DictionaryValueOption, ListValueOption, SingleValueOption
)

HOSTILE = "\\x1b[2J[bold]x"


class Report(BaseAgentCapability):
    name = "report"
    description = "Say back what was given."
    options = {
        SingleValueOption(name="text", description="What to say.", required=True),
        SingleValueOption(name="times", value_type=int, default_value=1, greater_than=0),
        ChoiceValueOption(name="tone", available_values=["soft", "loud"]),
        ListValueOption(name="tag"),
        DictionaryValueOption(name="env"),
    }

    async def on_launch(self, message):
        message.command = "ping"
        return message

    async def on_execute(self):
        self.event_logger.warning(HOSTILE, {"n": 1})
        await self.write_output(b"caf\\xc3")
        await self.write_output(b"\\xa9\\n")
        await self.write_output("grumble\\n", "stderr")
        if self.task.arguments["text"] == "raise":
            raise KeyError("broken on purpose")
        if self.task.arguments["text"] == self.agent.name:
            return Failure(message="not here")
        return Success(data={**self.task.arguments, "rows": [{"a": 1, "b": HOSTILE}, {"a": 22}]})


class Linger(BaseAgentCapability):
    name = "linger"
    options = {SingleValueOption(name="stubborn", value_type=bool, default_value=False)}

    async def on_execute(self):
        await self.recv_from_agent()
        self.event_logger.update_progress(50, "half " + HOSTILE)
        while True:
            await self.write_output("tick\\n")
            await asyncio.sleep(0.05)
"""

HANDLERS = """
import asyncio

from consortium.agent import handler


@handler("linger")
async def linger(task):
    await task.send()
    try:
        await asyncio.Event().wait()
    finally:
        if task.arguments["stubborn"]:
            await asyncio.sleep(60)
"""


@pytest.fixture(scope="session")
def web(tmp_path_factory):
    """A fleet of web1 and web22, with the capabilities above and a file that does not load."""
    folder = tmp_path_factory.mktemp("web")
    for path, text in {
        "capabilities/ours.py": CAPABILITIES,
        "capabilities/broken.py": "\n1 / 0\n",
        "handlers/ours.py": HANDLERS,
    }.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text)
    with Fleet(folder) as fleet:
        fleet.start_server("--capabilities", folder / "capabilities")
        for name in ("web1", "web22"):
            fleet.add_agent(name, ["linger"], folder / "handlers", {"role": "web"})
        yield fleet
