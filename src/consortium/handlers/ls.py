"""Answer with one page of a folder's entries, and say how many there are in all."""

import heapq
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, partial
from pathlib import Path
from typing import Any

import msgspec

from consortium.agent import PolicyDeniedError, Rules, TaskContext, handler
from consortium.support.system.open_folder import Folder
from consortium.support.system.owners import user_name
from consortium.support.transfer.names import host_path, quote_path, unquote_path
from consortium.support.transfer.reading import Source, describe_kind, reading
from consortium.support.transfer.threads import in_thread

MAX_PAGE_BYTES = 3 * 1024 * 1024
"""A page ends early rather than pass the limit on a message's data."""

Row = dict[str, Any]


@handler("ls")
async def ls(task: TaskContext) -> None:
    data = await in_thread(partial(_list, task.arguments, task.policy))
    shown, total = len(data["entries"]), data["total"]
    message = f"{total:,} {'entry' if total == 1 else 'entries'}."
    if shown < total:
        message = f"{shown:,} of {total:,} entries."
    if "next" in data:
        message += f" For more, add after={data['next']}"
    await task.send(data, message=message)


def _list(arguments: dict[str, Any], policy: Rules) -> dict[str, Any]:
    path = host_path(arguments.get("path", "."))
    with reading(path):
        if status := _special_status(path, policy):
            return {"entries": [_row(path, status, user_name)], "total": 1}
    with Source.open(path, policy) as source, reading(path):
        if not source.is_folder:
            return {"entries": [_row(path, source.status, user_name)], "total": 1}
        after = unquote_path(arguments.get("after", ""))
        return _page(Folder(path, source.fd), policy, after, arguments.get("limit", 5000))


def _special_status(path: str, policy: Rules) -> os.stat_result | None:
    """That of a device, FIFO or socket. It is read from its folder, since opening can act on it."""
    policy.check_path(path)
    if stat.S_IFMT(Path(path).stat().st_mode) in (stat.S_IFREG, stat.S_IFDIR):
        return None
    real = Path(path).resolve()
    with Folder(str(real.parent)) as folder:
        policy.check_entry(folder.fd, real.name)
        return folder.status(real.name)


def _page(folder: Folder, policy: Rules, after: str, limit: int) -> dict[str, Any]:
    total = 0

    def later_names() -> Iterator[str]:
        nonlocal total
        for entry in folder.entries():
            total += 1
            if entry.name > after:
                yield entry.name

    names = heapq.nsmallest(limit + 1, later_names())
    rows: list[Row] = []
    owner_of, room = cache(user_name), MAX_PAGE_BYTES
    for count, name in enumerate(names):
        if count == limit or room < 0:
            return {"entries": rows, "total": total, "next": quote_path(names[count - 1])}
        if status := folder.status(name):
            rows.append(row := _row(name, status, owner_of))
            if stat.S_ISLNK(status.st_mode):
                # Left out where the policy hides it, or the link has gone meanwhile.
                with suppress(PolicyDeniedError, OSError):
                    policy.check_entry(folder.fd, name)
                    row["target"] = quote_path(folder.read_link(name))
            room -= len(msgspec.msgpack.encode(row))
    return {"entries": rows, "total": total}


def _row(name: str, status: os.stat_result, owner_of: Callable[[int], str]) -> Row:
    try:
        modified = datetime.fromtimestamp(status.st_mtime, UTC).isoformat(timespec="seconds")
    except (ValueError, OverflowError, OSError):  # A file's time can be set past year 9999.
        modified = None
    return {
        "name": quote_path(name),
        "type": describe_kind(status),
        "size": status.st_size,
        "mode": f"{stat.S_IMODE(status.st_mode):04o}",
        "owner": owner_of(status.st_uid),
        "modified": modified,
    }
