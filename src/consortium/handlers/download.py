"""Send a header, `chunk` messages, and `end_of_transfer` with the digest of what was read."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import aclosing
from typing import Any

from blake3 import blake3

from consortium.agent import PolicyDeniedError, Rules, TaskContext, handler
from consortium.handlers._matching import find_matches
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
    recursive = task.arguments.get("recursive", False)
    compress = task.arguments.get("compress", False)
    is_pattern = task.arguments.get("glob") and has_wildcard(path)
    if is_pattern and not _is_allowed_name(path, task.policy):
        packer, warnings = _matches(path, task.policy, recursive)
        yield from _archive(path, packer, compress, warnings)
        return
    with Source.open(path, task.policy) as source:
        if source.is_folder:
            yield from _archive(path, Packer([path], task.policy, recursive=recursive), compress)
        else:
            yield from _file(source, compress)


def _file(source: Source, compress: bool) -> Iterator[Message]:
    digest = blake3()
    yield _header(source.path, source.status.st_size, mode=source.mode, mtime_ns=source.mtime_ns)
    for chunk in source.chunks(digest):
        yield chunk_message(chunk, compress=compress)
    yield _end(digest, source.warnings, changed=source.changed)


def _archive(
    path: str, packer: Packer, compress: bool, warnings: Sequence[str] = ()
) -> Iterator[Message]:
    digest = blake3()
    yield _header(path, packer.measure() or 0, archive=True)
    for chunk in packer.chunks(digest):
        yield chunk_message(chunk, compress=compress)
    yield _end(digest, [*warnings, *packer.warnings], files=packer.files)


def _is_allowed_name(path: str, policy: Rules) -> bool:
    """Whether something that the policy allows has exactly this name."""
    try:
        policy.check_path(path)
    except PolicyDeniedError:
        return False
    return os.path.lexists(path)


def _matches(pattern: str, policy: Rules, recursive: bool) -> tuple[Packer, list[str]]:
    try:
        matches, warnings = find_matches(pattern, policy)
        return Packer(matches, policy, recursive=recursive), warnings
    except PolicyDeniedError:
        # Naming the match would list a folder that the policy keeps closed.
        raise PolicyDeniedError(
            f"The host's policy does not allow all that {printable(pattern)} could match. Narrow "
            "the pattern, or ask the host's owner to add to 'paths' under [download]."
        ) from None


def _header(path: str, size: int, **more: Any) -> Message:
    name = quote_path(copy_name(path))
    return {"path": quote_path(path), "name": name, "size": size, **more}, b""


def _end(digest: blake3, warnings: list[str], **more: Any) -> Message:
    end = {"type": "end_of_transfer", "digest": digest.hexdigest(), "warnings": warnings}
    return end | more, b""
