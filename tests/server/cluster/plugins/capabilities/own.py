"""Capabilities for the cluster's tests."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

from consortium.errors import TaskStreamClosedError
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption


class Fragile(BaseAgentCapability):
    """Waits for a file on the host, and is not resumable."""

    name = "fragile"
    options = [SingleValueOption(name="until")]

    async def on_execute(self):
        await self.recv_from_agent()


class Hoard(BaseAgentCapability):
    """Reads far more than a window with no checkpoint, and so spills."""

    name = "hoard"
    resumable = True
    options = [SingleValueOption(name="until")]

    async def on_execute(self):
        numbers = []
        while (message := await self.recv_from_agent()).data:
            numbers.append(message.data["number"])
            if len(numbers) == 100:
                self.event_logger.info("read a hundred")
        return Success(data={"numbers": numbers})


class Delegate(BaseAgentCapability):
    name = "delegate"
    resumable = True
    options = [SingleValueOption(name="to"), SingleValueOption(name="command")]

    async def on_launch(self, message):
        message.command, message.arguments = "ping", {}
        return message

    async def on_execute(self):
        given = self.task.arguments
        child = await self.services.tasks.run(given["to"], "exec", {"command": given["command"]})
        return Success(data={"state": child.state.value, "stdout": child.data["stdout"]})


class Conductor(BaseAgentCapability):
    """Goes on after its handler has ended, with a task on its own agent. It is not resumable."""

    name = "conductor"
    options = [SingleValueOption(name="command")]

    async def on_launch(self, message):
        message.command, message.arguments = "ping", {}
        return message

    async def on_execute(self):
        with suppress(TaskStreamClosedError):
            while True:
                await self.recv_from_agent()
        await self.services.tasks.run(self.agent.name, "exec", self.task.arguments)


class Careless(BaseAgentCapability):
    """Calls `sys.exit`, and leaves a task running, which makes a file when it is stopped."""

    name = "careless"
    options = [SingleValueOption(name="file")]
    strays = set()

    async def on_launch(self, message):
        stray = asyncio.create_task(asyncio.Event().wait())
        stray.add_done_callback(lambda _, file=message.arguments["file"]: Path(file).touch())
        self.strays.add(stray)
        asyncio.get_running_loop().call_soon(sys.exit)
        message.command, message.arguments = "ping", {}
        return message
