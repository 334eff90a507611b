"""One harness for a whole module, on which each test writes both halves of its own task."""

import asyncio

from consortium.agent import handler
from consortium.framework.agents import BaseAgentCapability
from consortium.framework.options import SingleValueOption
from consortium.testing import Harness


class UnprintableError(Exception):
    def __str__(self):
        raise RuntimeError("a faulty __str__")


async def silent(task):
    pass


async def echo(task):
    while True:
        message = await task.recv()
        await task.send(message.data, payload=message.payload)


async def forever(_):
    await asyncio.Event().wait()


async def chunks(*parts):
    for part in parts:
        yield part


def ended(task, state="succeeded"):
    """Check a task's state. An assertion that failed inside it shows in the report."""
    assert task.state == state, f"{task.state}: {task.message}\n{task.traceback or ''}"
    return task


class Stage(Harness):
    def __init__(self, capabilities=(), handlers=(), **options):
        self._scripts = scripts = []

        class Scripted(BaseAgentCapability):
            name = "scripted"
            options = (SingleValueOption(name="script", value_type=int, required=True),)

            async def on_launch(self, message):
                launch = scripts[message.arguments["script"]]["launch"]
                return await (launch or BaseAgentCapability.on_launch)(self, message)

            async def on_execute(self):
                execute = scripts[self.task.arguments["script"]]["execute"]
                return await (execute or BaseAgentCapability.on_execute)(self)

        @handler("scripted")
        async def scripted(task):
            await scripts[task.arguments["script"]]["host"](task)

        super().__init__([Scripted, *capabilities], [scripted, *handlers], **options)

    async def start(self, execute=None, host=silent, launch=None, **options):
        """`launch` and `execute` stand for the capability's methods, and `host` for its handler."""
        self._scripts.append({"launch": launch, "execute": execute, "host": host})
        return await self.submit("scripted", {"script": len(self._scripts) - 1}, **options)

    async def play(self, execute=None, host=silent, launch=None, ends="succeeded", **options):
        task = await self.start(execute, host, launch, **options)
        return ended(await self.client.wait(task.id, timeout=30), ends)

    async def content(self, artifact):
        return b"".join([chunk async for chunk in self.client.read_artifact(artifact.id)])
