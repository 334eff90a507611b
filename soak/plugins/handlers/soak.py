"""Handlers that leave a line on the host each time they start."""

import asyncio
import time
from pathlib import Path

from consortium.agent import TaskContext, handler


def _note_start(task: TaskContext, suffix: str = "") -> None:
    with Path(task.arguments["ledger"]).open("a") as ledger:
        ledger.write(task.arguments["token"] + suffix + "\n")


@handler("mark")
async def mark(task: TaskContext) -> None:
    _note_start(task)
    await task.send({"token": task.arguments["token"]})


@handler("turns")
async def turns(task: TaskContext) -> None:
    _note_start(task)
    heard = []
    for _ in range(task.arguments["turns"]):
        heard.append((await task.recv()).data["turn"])
        await task.send({"heard": heard})


@handler("step")
async def step(task: TaskContext) -> None:
    """One host's part of a job. All hosts are on one machine, so their clocks agree."""
    began = time.monotonic()
    _note_start(task, f":{task.id}")
    await asyncio.sleep(0.01)
    await task.send({"began": began, "ended": time.monotonic()})
