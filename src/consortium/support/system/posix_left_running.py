"""Finds and stops the commands that an agent handed over, for the host's owner.

The process list is the record: unlike a file it needs no disk, and no entry outlives a reboot.
"""

# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)
import sys

assert sys.platform != "win32"

import os
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from consortium.support.system.posix_children import holds_only_zombies
from consortium.support.system.posix_handover import HOLDER_NAME

_POLL_SECONDS = 0.05


def find_left_running(log_folder: Path) -> dict[int, str]:
    """The process id and the log of each command that was handed over to `log_folder`."""
    accounts = (0, log_folder.parent.stat().st_uid)
    found = {}
    for holder in psutil.process_iter():
        with suppress(psutil.Error, OSError, ValueError):
            _, _, _, name, number, log = holder.cmdline()
            account, pid = holder.uids().real, int(number)
            # Anyone can give a process such words, so they count only from the agent's account.
            if name != HOLDER_NAME or account not in accounts:
                continue
            if Path(log).parent.resolve() == log_folder.resolve() and _leads_a_session(pid):
                found[pid] = log
    return found


def stop_left_running(pid: int, log_folder: Path, grace: float) -> bool:
    """Ask its group to end, and after `grace` seconds make it. Returns whether it has."""
    with suppress(PermissionError), suppress(ProcessLookupError, psutil.NoSuchProcess):
        # Root lends the agent's account no right that it lacks.
        if log_folder.parent.stat().st_uid in (0, psutil.Process(pid).uids().real):
            for numbers in ((signal.SIGTERM, signal.SIGCONT), (signal.SIGKILL,)):
                for number in numbers:
                    os.killpg(pid, number)
                deadline = time.monotonic() + grace
                while not holds_only_zombies({pid}) and time.monotonic() < deadline:
                    time.sleep(_POLL_SECONDS)
    return holds_only_zombies({pid})


def _leads_a_session(pid: int) -> bool:
    return pid > 1 and os.getsid(pid) == pid and not holds_only_zombies({pid})
