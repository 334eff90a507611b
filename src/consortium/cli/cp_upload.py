"""`cp` to hosts: one artifact, which every host's task reads while it is being written."""

import asyncio
from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from blake3 import blake3

from consortium.cli.copying import Copy, Remote, failure_of
from consortium.cli.starting import Start
from consortium.client import Artifact, AsyncClient, Task, Update
from consortium.client.jobs import JobOptions
from consortium.protocol.jobs import is_one_name
from consortium.support.futures import abandon
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.names import copy_name, quote_path
from consortium.support.transfer.packing import Packer
from consortium.support.transfer.reading import Source
from consortium.support.transfer.threads import read_ahead

AT_ONCE = 64


async def upload(copy: Copy, paths: Sequence[str], remote: Remote) -> None:
    arguments: dict[str, Any] = {"destination": quote_path(remote.path)}
    with Source.open(paths[0], Unguarded()) as file:
        content: Source | Packer = file
        if file.is_folder or len(paths) > 1:
            content = packer = Packer(paths, Unguarded(), recursive=copy.recursive)
            name, size = "files.tar", (packer.measure() or 0) if copy.meter else 0
            arguments["unpack"] = True
        else:
            name, size = quote_path(copy_name(file.path)), file.status.st_size
            arguments |= {"mode": f"{file.mode:04o}", "mtime_ns": file.mtime_ns}
        arguments["artifact"] = artifact_id = (await copy.client.create_artifact(name)).id
        # Begun now, so that the bytes do not wait for the submission's round trip.
        writing = asyncio.create_task(write_artifact(copy.client, artifact_id, content))
        try:
            batch: JobOptions = {"batch": copy.parallel or AT_ONCE}
            await Start({} if is_one_name(remote.target) else batch).begin(
                copy.client,
                copy.watch,
                remote.target,
                "builtin.upload",
                arguments,
                timeout=copy.timeout,
                queue_for=copy.queue_for,
            )
            if copy.meter:
                await copy.watch.follow_each()
            copy.ended += await _to_end(copy, writing, size)
        finally:
            abandon(writing)
            await copy.delete(artifact_id)
    copy.warnings += content.warnings
    copy.failures += [(task.agent, why) for task in copy.ended if (why := failure_of(task))]


async def write_artifact(
    client: AsyncClient, artifact_id: str, content: Source | Packer
) -> Artifact:
    digest = blake3()
    async with aclosing(read_ahead(content.chunks(digest))) as chunks:
        return await client.write_artifact(artifact_id, chunks, digest=digest.hexdigest)


async def _to_end(copy: Copy, writing: asyncio.Task[Artifact], size: int) -> list[Task]:
    def show(task: Task, update: Update) -> None:
        if copy.meter and (progress := update.cursor.progress) and "bytes" in progress.data:
            copy.meter(task.id, progress.data["bytes"], size)

    ending = asyncio.create_task(copy.watch.to_end(show if copy.meter else None, output=False))
    try:
        # If every host refuses, the rest need not be sent.
        await asyncio.wait([writing, ending], return_when=asyncio.FIRST_COMPLETED)
        if writing.done():
            writing.result()
        return await ending
    finally:
        ending.cancel()
