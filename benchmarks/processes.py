"""Starting, timing, weighing and stopping processes."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path

import psutil

from benchmarks.errors import BenchmarkError

LOOPBACK = "127.0.0.1"
MIB = 1024 * 1024
START_SECONDS = 180
STOP_SECONDS = 5
CHECKOUT = Path(__file__).resolve().parent.parent


def free_ports(count):
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def family(process):
    """A process and its descendants, or nothing once it has been reaped."""
    if process.returncode is not None:
        return []
    parent = psutil.Process(process.pid)
    return [parent, *parent.children(recursive=True)]


def stop(process):
    members = family(process)
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(STOP_SECONDS)
    for member in members:
        with contextlib.suppress(psutil.NoSuchProcess):
            member.kill()
    process.wait()


def run(*command, stdout=subprocess.PIPE, **options):
    """Run a command that must succeed; return the seconds it took and what it printed."""
    words = [str(word) for word in command]
    started = time.perf_counter()
    with subprocess.Popen(
        words, stdin=subprocess.DEVNULL, stdout=stdout, stderr=subprocess.PIPE, text=True, **options
    ) as process:
        try:
            output, errors = process.communicate()
            seconds = time.perf_counter() - started
        finally:
            stop(process)
    if process.returncode:
        raise BenchmarkError(f"{' '.join(words)} exited {process.returncode}:\n{errors}")
    return seconds, output


class Background:
    """A logged process that is stopped, with its descendants, when `cleanup` closes."""

    def __init__(self, cleanup, log, command, **options):
        self.log = log
        with log.open("wb") as file:
            options = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file} | options
            # A session of its own keeps Ctrl-C away, so that things stop in a known order.
            self.process = subprocess.Popen(
                [str(word) for word in command], start_new_session=True, **options
            )
        cleanup.callback(stop, self.process)

    def failure(self, what):
        ending = self.log.read_text(errors="replace")[-3000:]
        return BenchmarkError(f"{self.log.stem} {what}. Its log ends:\n{ending}")

    def wait_until(self, ready):
        deadline = time.monotonic() + START_SECONDS
        while not ready():
            if self.process.poll() is not None:
                raise self.failure(f"exited {self.process.returncode}")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready in {START_SECONDS} s")
            time.sleep(0.05)

    def mebibytes(self, kind):
        """The `rss` or `pss` of the process and its descendants together."""
        total = 0
        for member in family(self.process):
            with contextlib.suppress(psutil.NoSuchProcess):
                total += getattr(member.memory_full_info(), kind)
        return total / MIB

    def reset_peak(self):
        Path(f"/proc/{self.process.pid}/clear_refs").write_text("5")

    def peak_mebibytes(self):
        """The kernel's own record of the highest RSS, which no short spike escapes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) / 1024
