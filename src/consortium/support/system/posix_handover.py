"""Keeps a command's pipes open once the agent has gone, for as long as the command needs them.

With no reader, its next line of output would kill it with SIGPIPE. With no writer, it would take
the input that it has had for all of it. The holders are `sh` and `cat`, not Python, since the
command may be replacing this very installation.
"""

# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)
import sys

assert sys.platform != "win32"

import os
import subprocess
import time
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from consortium.support.system.posix_login import SHELL, own_account, spawn

HOLDER_NAME = "consortium-agent-handover"
LOG_LIMIT = 16 * 1024 * 1024
LOG_KEPT_SECONDS = 30 * 86400

# A log at its limit, or a full disk, ends the first `cat`. The second reads on.
_READER = f"trap '' XFSZ; ulimit -f {LOG_LIMIT // 512}; cat; cat >/dev/null"
# `kill` is refused for another user's process, such as sudo's.
_WATCHER = 'while kill -0 "$1" || [ -d "/proc/$1" ]; do sleep 1; done'


def hand_over(pid: int, outputs: Iterable[int], input_fd: int | None, log: Path) -> bool:
    """Returns whether the output goes to `log`. The caller still closes its descriptors."""
    with ExitStack() as stack:
        sink = subprocess.DEVNULL
        with suppress(OSError):
            log.parent.mkdir(mode=0o700, exist_ok=True)
            _remove_old_logs(log.parent)
            sink = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
            stack.callback(os.close, sink)
        for fd in outputs:
            os.set_blocking(fd, True)
            _start_holder(_READER, pid, log, fd, sink)
        # Also with no input to hold, since it is how the owner's commands find this one.
        held = subprocess.DEVNULL if input_fd is None else input_fd
        _start_holder(_WATCHER, pid, log, subprocess.DEVNULL, held)
        return sink != subprocess.DEVNULL


def _start_holder(script: str, pid: int, log: Path, stdin: int, stdout: int) -> None:
    argv = [SHELL, "-c", script, HOLDER_NAME, str(pid), str(log)]
    spawn(argv, own_account(), (stdin, stdout, subprocess.DEVNULL), cwd="/", env={})


def _remove_old_logs(folder: Path) -> None:
    for path in folder.glob("*.log"):
        if path.stat().st_mtime < time.time() - LOG_KEPT_SECONDS:
            path.unlink()
