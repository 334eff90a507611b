"""The hosts' halves."""

import asyncio
import os

from consortium.agent import handler


async def _until(task):
    while not os.path.lexists(task.arguments["until"]):
        await asyncio.sleep(0.01)


@handler("fragile")
async def fragile(task):
    open(task.arguments["until"] + ".started", "x").close()  # noqa: PTH123
    await _until(task)
    await task.send({})


@handler("hoard")
async def hoard(task):
    for number in range(101):
        await task.send({"number": number}, payload=bytes(512 * 1024))
    await _until(task)
    await task.send({})
