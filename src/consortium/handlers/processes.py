"""The host's half of `processes`."""

import asyncio
import time
from typing import Annotated, Any

import msgspec
import psutil

from consortium.agent import TaskContext, handler
from consortium.handlers._relay import parse
from consortium.support.system.host import json_safe

COMMAND_LIMIT = 1024
"""Characters of each command line."""
REPLY_LIMIT = 3 * 1024 * 1024

_FIELDS = ["ppid", "username", "name", "status", "cpu_times", "memory_info", "create_time"]


class Request(msgspec.Struct):
    match: str = ""
    user: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=1)] = 5000


@handler("processes")
async def processes(task: TaskContext) -> None:
    rows, total = await asyncio.to_thread(_collect, parse(task.arguments, Request))
    message = "" if len(rows) == total else f"Only the first {len(rows)} of {total} are listed."
    await task.send({"processes": rows, "total": total}, message=message)


def _collect(request: Request) -> tuple[list[dict[str, Any]], int]:
    rows: list[dict[str, Any]] = []
    total = size = 0
    # Not `process_iter`, which keeps every process in the agent's memory between calls.
    for pid in psutil.pids():
        try:
            found = psutil.Process(pid).as_dict([*_FIELDS, "cmdline"])
        except psutil.NoSuchProcess:
            continue
        name = json_safe(found["name"] or "")
        command = json_safe(" ".join(found["cmdline"] or ()))
        user = found["username"] and json_safe(found["username"])
        if request.user not in (None, user):
            continue
        if request.match.casefold() not in f"{name}\0{command}".casefold():
            continue
        total += 1
        if len(rows) < request.limit and size < REPLY_LIMIT:
            cpu, memory, started = found["cpu_times"], found["memory_info"], found["create_time"]
            rows.append(
                {
                    "pid": pid,
                    "ppid": found["ppid"],
                    "user": user,
                    "status": found["status"],
                    "cpu_seconds": cpu and round(cpu.user + cpu.system, 2),
                    "memory": memory and memory.rss,
                    "started": started
                    and time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(started)),
                    "name": name,
                    "command": command[:COMMAND_LIMIT],
                }
            )
            size += len(msgspec.msgpack.encode(rows[-1]))
    return rows, total
