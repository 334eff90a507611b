"""A capability that does one thing many times, and its handler."""

from consortium.agent import handler
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import ListValueOption, SingleValueOption


@handler("repeat")
async def answer(task):
    if task.arguments["what"] == "turns":
        for _ in range(task.arguments["times"]):
            await task.send((await task.recv()).data)
    else:
        for number in range(task.arguments["times"]):
            await task.send({"number": number})


class Repeat(BaseAgentCapability):
    name = "repeat"
    resumable = True
    options = [
        SingleValueOption(name="what"),
        SingleValueOption(name="times", value_type=int),
    ]

    async def on_execute(self):
        step, times = getattr(self, f"_{self.task.arguments['what']}"), self.task.arguments["times"]
        total = sum([await step(number, times) for number in range(times)])
        return Success(message=f"total={total}.")

    async def _next(self):
        return (await self.recv_from_agent()).data["number"]

    async def _events(self, number, _):
        self.event_logger.info(f"item-{number}", {"number": number})
        return await self._next()

    async def _progress(self, number, times):
        self.event_logger.update_progress(100 * number / times, f"At {number}")
        return await self._next()

    async def _turns(self, number, _):
        return (await self.send_and_recv_from_agent({"number": number})).data["number"]

    async def _checkpoints(self, *_):
        self.task.state["last"] = await self._next()
        await self.checkpoint()
        return self.task.state["last"]

    async def _children(self, *_):
        child = await self.services.tasks.run(self.agent.name, "ping")
        return await self._next() * (child.state == "succeeded")

    async def _artifacts(self, number, _):
        await self.services.artifacts.store(f"item-{number}", b"x" * 100)
        return await self._next()


@handler("mirror")
async def mirror(task):
    await task.send({"rows": [{"name": word, "size": 1} for word in task.arguments["words"]]})


class Mirror(BaseAgentCapability):
    name = "mirror"
    options = [ListValueOption(name="words")]
