"""The three files that `capabilities new` writes."""

import os
import re
from pathlib import Path
from string import Template

from consortium.errors import ConflictError, InvalidRequestError
from consortium.support.files import explained

_CAPABILITY = '''\
"""The server's half of `$name`: it declares the options, and turns messages into a result."""

from consortium.framework.agents import BaseAgentCapability, Failure, Success
from consortium.framework.options import SingleValueOption


class $class_name(BaseAgentCapability):
    name = "$name"
    description = "Count on the host, and add up the numbers."
    options = {
        SingleValueOption(
            name="upto", description="Where to stop.", value_type=int, default_value=3
        ),
    }

    async def on_execute(self) -> Success | Failure:
        upto = self.task.arguments["upto"]
        total = 0
        for done in range(1, upto + 1):
            reply = await self.recv_from_agent(timeout=30)
            if not reply.success:
                return Failure(task_output_message=reply)
            total += reply.data["number"]
            self.event_logger.update_progress(percent_complete=100 * done / upto)
        return Success(message=f"Counted to {upto}.", data={"total": total})
'''

_HANDLER = '''\
"""The host's half of `$name`. It runs only where the host's policy allows it."""

from consortium.agent import TaskContext, handler


@handler("$name")
async def handle_$module(task: TaskContext) -> None:
    for number in range(1, task.arguments["upto"] + 1):
        await task.send(data={"number": number})
'''

_TEST = '''\
"""Runs both halves of `$name` on a real server and agent."""

import asyncio
from pathlib import Path

from consortium.testing import Harness

HERE = Path(__file__).parent


async def run(arguments):
    async with Harness(capabilities=HERE / "capabilities", handlers=HERE / "handlers") as harness:
        return await harness.run("$name", arguments)


def test_adds_up_the_numbers():
    task = asyncio.run(run({"upto": 4}))
    assert task.state == "succeeded", task.message
    assert task.data == {"total": 10}
'''


def write_scaffold(folder: Path, name: str) -> list[Path]:
    """Returns the paths of the capability, the handler and the test."""
    module = name.replace("-", "_")
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", module):
        raise InvalidRequestError(
            f"{name!r:.80} cannot be a capability's name. Use up to 64 lower-case letters, "
            "digits, '_' and '-', starting with a letter."
        )
    if module.startswith("test_") or module == "conftest":
        raise InvalidRequestError(f"{module}.py would be taken for a test. Choose another name.")
    class_name = module.title().replace("_", "") + "Capability"
    templates = {
        folder / "capabilities" / f"{module}.py": _CAPABILITY,
        folder / "handlers" / f"{module}.py": _HANDLER,
        folder / f"test_{module}.py": _TEST,
    }
    for path in templates:
        if os.path.lexists(path):
            raise ConflictError(f"{path} exists, so nothing was written. Choose another name.")
    for path in templates:
        with explained(f"make the folder {path.parent}"):
            path.parent.mkdir(parents=True, exist_ok=True)
    for path, template in templates.items():
        with explained(f"write {path}"), path.open("x", encoding="utf-8") as file:
            file.write(
                Template(template).substitute(name=name, module=module, class_name=class_name)
            )
    return list(templates)
