"""Take a name, `chunk` messages and `end_of_transfer`; answer once, when it has all landed."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from consortium.agent import Input, TaskContext, handler
from consortium.support.display import format_size, printable
from consortium.support.system.owners import owner_named
from consortium.support.transfer.chunks import Ending, chunk_of, parse
from consortium.support.transfer.landing import Landing
from consortium.support.transfer.names import host_path, quote_path, unquote_path
from consortium.support.transfer.threads import feed
from consortium.support.transfer.verifying import Item, Verified


@handler("upload")
async def upload(task: TaskContext) -> None:
    task.policy.check_user(task.arguments.get("owner"))
    name = (await task.recv()).data["name"]
    data = await feed(partial(_land, task, name), _until_end(task))
    summary = f"Uploaded {printable(data['path'])} ({format_size(data['size'])})."
    await task.send(data, message=summary)


async def _until_end(task: TaskContext) -> AsyncIterator[Input]:
    while (message := await task.recv()).payload:
        yield message
    yield message


def _land(task: TaskContext, name: str, messages: Iterator[Input]) -> dict[str, Any]:
    arguments = task.arguments
    destination = host_path(arguments["destination"])
    task.policy.check_destination(destination)
    mode = int(arguments["mode"], 8) if "mode" in arguments else None
    task.policy.check_mode(mode or 0)
    owner = owner_named(arguments["owner"]) if "owner" in arguments else None
    content = Verified(map(_item, messages))
    with Landing(destination, task.policy, owner) as landing:
        if arguments.get("unpack"):
            landing.add_archive(iter(content))
        else:
            landing.add_file(unquote_path(name), content, mode, arguments.get("mtime_ns"))
        path = quote_path(landing.commit())
    return {"path": path, "size": content.size, "digest": content.digest, "files": landing.files}


def _item(message: Input) -> Item:
    if message.payload:
        return chunk_of(message.data, message.payload.data)
    return parse(message.data, Ending).digest
