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

LOG_LIMIT = 16 * 1024 * 1024
LOG_KEPT_SECONDS = 30 * 86400

# A log at its limit, or a full disk, ends the first `cat`. The second reads on.
_READER = f"trap '' XFSZ; ulimit -f {LOG_LIMIT // 512}; cat; cat >/dev/null"
_WRITER = 'while kill -0 "$1"; do sleep 1; done'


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
            _start_holder(_READER, pid, fd, sink)
        if input_fd is not None:
            _start_holder(_WRITER, pid, subprocess.DEVNULL, input_fd)
        return sink != subprocess.DEVNULL


def _start_holder(script: str, pid: int, stdin: int, stdout: int) -> None:
    argv = [SHELL, "-c", script, "consortium-agent-handover", str(pid)]
    spawn(argv, own_account(), (stdin, stdout, subprocess.DEVNULL), cwd="/", env={})


def _remove_old_logs(folder: Path) -> None:
    for path in folder.glob("*.log"):
        if path.stat().st_mtime < time.time() - LOG_KEPT_SECONDS:
            path.unlink()
