"""The handler knows nothing of restarts. The agent keeps what the server has not made durable."""

import asyncio
import os
import time

from consortium.agent import TaskContext, handler


@handler("sample_load")
async def sample_load(task: TaskContext) -> None:
    for number in range(task.arguments["samples"]):
        if number:
            await asyncio.sleep(task.arguments["interval"])
        await task.send({"number": number, "time": time.time(), "load": os.getloadavg()[0]})
