"""Holders and commands of different accounts, as with an agent that is not root and uses sudo."""

import os
import signal
import subprocess
from contextlib import contextmanager

import psutil
import pytest

from consortium.support.system import posix_handover
from consortium.support.system.posix_left_running import find_left_running, stop_left_running
from tests.processes import wait_until

NOBODY = 65534

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="changes the user")


@contextmanager
def running(*argv, **options):
    with subprocess.Popen(argv, start_new_session=True, cwd="/", **options) as process:
        try:
            yield process
        finally:
            os.killpg(process.pid, signal.SIGKILL)


def test_another_account_can_watch_roots_process_but_not_have_it_stopped(tmp_path):
    logs = tmp_path / "left-running"
    with running("sleep", "60") as command:
        words = (posix_handover.HOLDER_NAME, str(command.pid), str(logs / "task.log"))
        with running("sh", "-c", posix_handover._WATCHER, *words, user=NOBODY) as watcher:
            wait_until(psutil.Process(watcher.pid).children)
            assert find_left_running(logs) == {}
            os.chown(tmp_path, NOBODY, -1)
            assert find_left_running(logs) == {command.pid: words[-1]}
            assert not stop_left_running(command.pid, logs, grace=0)
            assert command.poll() is None
