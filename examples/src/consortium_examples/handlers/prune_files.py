"""The names stay on the host, so the server cannot ask for a file that is not old."""

import asyncio
import os
import stat
import time
from contextlib import suppress

from consortium.agent import Rules, TaskContext, handler


@handler("prune_files")
async def prune_files(task: TaskContext) -> None:
    path, cutoff = task.arguments["folder"], time.time() - task.arguments["days"] * 86400
    task.policy.require_listed("paths")
    task.policy.check_path(path)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        # From here on only the descriptor is used, so a swapped link leads nowhere new.
        task.policy.check_open(folder)
        names = await asyncio.to_thread(_old_files, os.dup(folder), cutoff)
        await task.send({"found": len(names)})
        while names:
            count = (await task.recv()).data["remove"]
            batch, names = names[:count], names[count:]
            removed = await asyncio.to_thread(_remove, os.dup(folder), batch, cutoff, task.policy)
            await task.send({"removed": removed})
    finally:
        os.close(folder)


# Each thread closes a descriptor of its own, since it may outlive a cancelled handler.
def _old_files(folder: int, cutoff: float) -> list[str]:
    try:
        names = os.listdir(folder)
        return [name for name in names if _is_old(folder, name, cutoff)]
    finally:
        os.close(folder)


def _remove(folder: int, names: list[str], cutoff: float, policy: Rules) -> int:
    removed = 0
    try:
        for name in names:
            policy.check_entry(folder, name)
            if _is_old(folder, name, cutoff):  # It may have been written to since.
                os.unlink(name, dir_fd=folder)
                removed += 1
    finally:
        os.close(folder)
    return removed


def _is_old(folder: int, name: str, cutoff: float) -> bool:
    with suppress(FileNotFoundError):
        status = os.lstat(name, dir_fd=folder)
        return stat.S_ISREG(status.st_mode) and status.st_mtime < cutoff
    return False
