"""Send a header, `chunk` messages, and `end_of_transfer` with the digest of what was read."""

import glob
import os
from collections.abc import Generator, Iterator
from contextlib import aclosing
from typing import Any

from blake3 import blake3

from consortium.agent import PolicyDeniedError, TaskContext, handler
from consortium.errors import NotFoundError
from consortium.support.display import printable
from consortium.support.transfer.chunks import Message, chunk_message
from consortium.support.transfer.names import copy_name, has_wildcard, host_path, quote_path
from consortium.support.transfer.packing import Packer
from consortium.support.transfer.reading import Source
from consortium.support.transfer.threads import read_ahead


@handler("download")
async def download(task: TaskContext) -> None:
    async with aclosing(read_ahead(_messages(task))) as messages:
        async for data, payload in messages:
            await task.send(data, payload=payload or None)


def _messages(task: TaskContext) -> Generator[Message, None, None]:
    path = host_path(task.arguments["source"])
    if task.arguments.get("glob") and has_wildcard(path) and not os.path.lexists(path):
        yield from _archive(task, path, _matches(task, path))
        return
    with Source.open(path, task.policy) as source:
        yield from _archive(task, path, [path]) if source.is_folder else _file(task, source)


def _file(task: TaskContext, source: Source) -> Iterator[Message]:
    status, digest = source.status, blake3()
    yield _header(source.path, status.st_size, mode=status.st_mode & 0o777, mtime=status.st_mtime)
    for chunk in source.chunks(digest):
        yield chunk_message(chunk, compress=task.arguments.get("compress", False))
    warnings = [source.change_warning()] if source.changed else []
    yield _end(digest, warnings, changed=source.changed)


def _archive(task: TaskContext, path: str, members: list[str]) -> Iterator[Message]:
    packer = Packer(members, task.policy, recursive=task.arguments.get("recursive", False))
    digest = blake3()
    yield _header(path, packer.measure() or 0, archive=True)
    for chunk in packer.chunks():
        digest.update(chunk)
        yield chunk_message(chunk, compress=task.arguments.get("compress", False))
    yield _end(digest, packer.warnings, files=packer.files)


def _matches(task: TaskContext, pattern: str) -> list[str]:
    matches = sorted(glob.glob(pattern))  # noqa: PTH207 (Path.glob also matches hidden names)
    if not matches:
        raise NotFoundError(f"Nothing matches {printable(pattern)}.")
    try:
        for match in matches:
            with Source.open(match, task.policy):
                pass
    except PolicyDeniedError:
        # Naming the match would list a folder that the policy keeps closed.
        raise PolicyDeniedError(
            f"The host's policy does not allow all that {printable(pattern)} matches. Narrow the "
            "pattern, or ask the host's owner to add to 'paths' under [download]."
        ) from None
    return matches


def _header(path: str, size: int, **more: Any) -> Message:
    name = quote_path(copy_name(path))
    return {"path": quote_path(path), "name": name, "size": size, **more}, b""


def _end(digest: blake3, warnings: list[str], **more: Any) -> Message:
    end = {"type": "end_of_transfer", "digest": digest.hexdigest(), "warnings": warnings}
    return end | more, b""
