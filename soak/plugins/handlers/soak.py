"""Handlers that leave a line on the host each time they start."""

from pathlib import Path

from consortium.agent import TaskContext, handler


def _note_start(task: TaskContext) -> None:
    with Path(task.arguments["ledger"]).open("a") as ledger:
        ledger.write(task.arguments["token"] + "\n")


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
