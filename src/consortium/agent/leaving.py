"""Ending an enrolment: the agent stops, and so do the commands that it left running."""

import os
import shutil
import signal
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from consortium.agent.identity import KEY_FILE, RECORD_FILE, REJOIN_FOLDER, is_enrolled
from consortium.agent.journal import JOURNAL_FOLDER
from consortium.agent.policy import PAUSE_FILE
from consortium.agent.service import DRAIN_SECONDS, HANDOVER_FOLDER
from consortium.agent.status import STATUS_FILE, read_status
from consortium.errors import ConflictError, NotFoundError
from consortium.support.command_line import notice
from consortium.support.files import explained, lock_folder, sync_folder

_STOP_SECONDS = DRAIN_SECONDS + 5
_KILL_AFTER_SECONDS = 2.0


def end_enrolment(folder: Path) -> None:
    if not (is_enrolled(folder) or (folder / KEY_FILE).exists()):
        raise NotFoundError(f"No agent is enrolled in {folder}.")
    with ExitStack() as stack:
        # The first signal lets running tasks finish, and the second ends them.
        for _ in range(2):
            _signal_agent(folder)
            with suppress(ConflictError):
                stack.enter_context(lock_folder(folder, "agent", patience=_STOP_SECONDS))
                break
        else:
            raise ConflictError(f"The agent on {folder} did not stop. Stop it, then leave again.")
        _stop_commands(folder)
        with explained(f"remove the enrolment from {folder}"):
            for name in (JOURNAL_FOLDER, REJOIN_FOLDER):
                with suppress(FileNotFoundError):
                    shutil.rmtree(folder / name)
            for name in (RECORD_FILE, KEY_FILE, STATUS_FILE, PAUSE_FILE):
                (folder / name).unlink(missing_ok=True)
            sync_folder(folder)


def left_running(folder: Path) -> dict[int, str]:
    """The process id and the log of each command that has outlived an agent on `folder`."""
    if sys.platform != "win32":
        from consortium.support.system.posix_left_running import find_left_running

        return find_left_running(folder / HANDOVER_FOLDER)
    return {}


def _signal_agent(folder: Path) -> None:
    import psutil

    if (link := read_status(folder)) and link.pid > 0:
        with suppress(psutil.Error, FileNotFoundError):
            process = psutil.Process(link.pid)
            # A note that is stale, or from inside a container, may name a stranger.
            held = {file.path for file in process.open_files()}
            if str((folder / "lock").resolve()) in held:
                notice(f"Stopping the agent, process {link.pid}.")
                # Not SIGTERM where there is a choice: that may leave its commands running.
                process.send_signal(signal.SIGTERM if sys.platform == "win32" else signal.SIGINT)


def _stop_commands(folder: Path) -> None:
    if sys.platform != "win32":
        from consortium.support.system.posix_left_running import stop_left_running

        # But for the one that this is part of, such as a script that removes the agent.
        for pid in left_running(folder).keys() - {os.getpgrp()}:
            notice(f"Stopping a command that was left running, process {pid}.")
            if not stop_left_running(pid, folder / HANDOVER_FOLDER, _KILL_AFTER_SECONDS):
                notice(f"Warning: it still runs. As root, run: kill -- -{pid}")
