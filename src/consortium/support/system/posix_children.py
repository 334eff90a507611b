"""Commands and terminals on Linux and macOS, driven by the event loop with no thread."""

# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)
import sys

assert sys.platform != "win32"

import asyncio
import fcntl
import os
import signal
import subprocess
import termios
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from consortium.errors import ConsortiumError
from consortium.support.system.child import Child, Output, Terminal
from consortium.support.system.posix_handover import hand_over
from consortium.support.system.posix_login import SHELL, find_account, spawn

_FIRST_READ = 64 * 1024
_BULK_READ = 1024 * 1024
_POLL_SECONDS = 0.02
_REAP_SECONDS = 1.0
_IUTF8 = 0x4000  # Missing from `termios` before Python 3.13.


class _Session(Child):
    """A process that leads its own session and group. Takes over the descriptors it is given."""

    _ASK_TO_END = signal.SIGTERM

    def __init__(
        self, process: "subprocess.Popen[bytes]", outputs: dict[int, str], input_fd: int | None
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._process = process
        self._outputs = outputs
        self._input = input_fd
        self._read_sizes = dict.fromkeys(outputs, _FIRST_READ)
        self._read_so_far = dict.fromkeys(outputs, 0)
        self._started = time.monotonic()
        self._exit_fd: int | None = None
        if sys.platform == "linux":
            # An old kernel, or a Python built on one, is polled like other systems.
            with suppress(OSError, AttributeError):
                self._exit_fd = os.pidfd_open(process.pid)
        for fd in outputs if input_fd is None else (*outputs, input_fd):
            os.set_blocking(fd, False)

    @property
    def output_ended(self) -> bool:
        return not self._outputs

    def read(self) -> Output:
        return [(name, data) for fd, name in [*self._outputs.items()] if (data := self._read(fd))]

    async def wait_for_exit(self, timeout: float) -> None:
        if timeout:
            await self._wait((), timeout)
        else:  # Between chunks of bulk output, where a timer and a watch would cost too much.
            await asyncio.sleep(0)
            self._note_exit()

    async def wait_for_output(self, timeout: float | None = None) -> None:
        await self._wait(self._outputs, timeout)

    async def write(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest and (fd := self._input) is not None:
            try:
                rest = rest[os.write(fd, rest) :]
            except BlockingIOError:
                writable = asyncio.Event()
                self._loop.add_writer(fd, writable.set)
                try:
                    await writable.wait()
                finally:
                    if self._input is not None:
                        self._loop.remove_writer(fd)

    def close_input(self) -> None:
        fd, self._input = self._input, None
        if fd is not None:
            self._loop.remove_writer(fd)
            os.close(fd)

    async def stop(self, grace: float) -> None:
        groups = self._groups()
        try:
            _signal_groups(groups, self._ASK_TO_END)
            _signal_groups(groups, signal.SIGCONT)
            await self._wait_until_empty(groups, grace)
        finally:
            _signal_groups(groups, signal.SIGKILL)
        await self._wait_until_empty(groups, _REAP_SECONDS)

    def hand_over(self, log: Path) -> str | None:
        pid = self._process.pid
        if self._process.poll() is not None:
            return None
        try:
            logged = hand_over(pid, self._outputs, self._input, log)
        except (OSError, ConsortiumError):
            for fd in self._outputs:
                os.set_blocking(fd, False)
            return None
        rest = f"goes to {log}" if logged else f"is lost, since {log} cannot be written"
        note = f"The command was left running, as process {pid}. Its further output {rest}."
        if self._input is not None:
            note += " Its input had not ended, so it will wait if it reads more."
        self.close()
        return note

    def close(self) -> None:
        self.close_input()
        for fd in self._outputs if self._exit_fd is None else (*self._outputs, self._exit_fd):
            self._loop.remove_reader(fd)
            os.close(fd)
        self._outputs, self._exit_fd = {}, None

    def _groups(self) -> set[int]:
        return {self._process.pid}

    def _read(self, fd: int) -> bytes:
        size = self._read_sizes[fd]
        # Up to a round offset, so that the server can hand a watcher the very same chunk. But
        # after the exit any read may be the last, and must empty the pipe.
        short_by = self._read_so_far[fd] % size if self.exit_code is None else 0
        try:
            data = os.read(fd, size - short_by)
        except BlockingIOError:
            return b""
        except OSError:  # How a terminal on Linux says that its other end is closed.
            data = b""
        self._read_so_far[fd] += len(data)
        if not data:
            del self._outputs[fd]
            os.close(fd)
        elif len(data) >= _FIRST_READ // 2 and size == _FIRST_READ:
            self._read_sizes[fd] = _BULK_READ
            _widen_pipe(fd)
        return data

    async def _wait(self, fds: Collection[int], timeout: float | None) -> None:
        watched = list(fds)
        if self.exit_code is None and self._exit_fd is not None:
            watched.append(self._exit_fd)
        elif self.exit_code is None:
            # Often while it is young, since most commands are short.
            poll = min(0.001 + (time.monotonic() - self._started) / 8, 5 * _POLL_SECONDS)
            timeout = poll if timeout is None else min(timeout, poll)
        woken = asyncio.Event()
        timer = None if timeout is None else self._loop.call_later(timeout, woken.set)
        for fd in watched:
            self._loop.add_reader(fd, woken.set)
        try:
            await woken.wait()
        finally:
            if timer:
                timer.cancel()
            for fd in watched:
                # After `close`, the number may be another task's.
                if fd in self._outputs or fd == self._exit_fd:
                    self._loop.remove_reader(fd)
        self._note_exit()

    def _note_exit(self) -> None:
        if (code := self._process.poll()) is not None:
            self.exit_code = code if code >= 0 else 128 - code

    async def _wait_until_empty(self, groups: set[int], timeout: float) -> None:
        deadline = self._loop.time() + timeout
        while groups and self._loop.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
            has_exited = self._process.poll() is not None
            _signal_groups(groups, 0)
            if has_exited and groups and holds_only_zombies(groups):
                return


class _Terminal(_Session, Terminal):
    # An interactive shell ignores TERM.
    _ASK_TO_END = signal.SIGHUP

    def resize(self, cols: int, rows: int) -> None:
        if self._input is not None:
            termios.tcsetwinsize(self._input, (rows, cols))

    async def stop(self, grace: float) -> None:
        # Not every shell passes a hang-up on. A job that ignores it, as under `nohup`, goes on.
        background = _groups_of_session(self._process.pid) - self._groups()
        _signal_groups(background, signal.SIGHUP)
        _signal_groups(background, signal.SIGCONT)
        await super().stop(grace)

    def _groups(self) -> set[int]:
        groups = super()._groups()
        with suppress(OSError):
            if self._input is not None and (foreground := os.tcgetpgrp(self._input)) > 1:
                groups.add(foreground)
        return groups

    def _read(self, fd: int) -> bytes:
        # A terminal gives a few KiB a read, however much is waiting.
        data = b""
        while len(data) < _FIRST_READ and (more := super()._read(fd)):
            data += more
        return data


async def start_command(
    command: str | Sequence[str],
    *,
    cwd: str | None,
    env: Mapping[str, str],
    user: str | None,
    takes_input: bool,
) -> Child:
    """`command` is a line for the shell, or a program and its arguments."""
    account = await find_account(user)
    argv = [SHELL, "-c", command] if isinstance(command, str) else command
    with ExitStack() as theirs, ExitStack() as ours:

        def pipe(*, inwards: bool = False) -> tuple[int, int]:
            our_end, their_end = os.pipe()[:: -1 if inwards else 1]
            ours.callback(os.close, our_end)
            theirs.callback(os.close, their_end)
            if account.groups is not None:
                os.fchown(their_end, account.uid, account.gid)  # So that /dev/stdout opens.
            return our_end, their_end

        stdout, their_stdout = pipe()
        stderr, their_stderr = pipe()
        stdin, their_stdin = pipe(inwards=True) if takes_input else (None, subprocess.DEVNULL)
        process = spawn(argv, account, (their_stdin, their_stdout, their_stderr), cwd=cwd, env=env)
        ours.pop_all()
    return _Session(process, {stdout: "stdout", stderr: "stderr"}, stdin)


async def start_terminal(*, term: str, cols: int, rows: int, user: str | None) -> Terminal:
    account = await find_account(user)
    with ExitStack() as theirs, ExitStack() as ours:
        master, slave = os.openpty()
        theirs.callback(os.close, slave)
        ours.callback(os.close, master)
        keys = os.dup(master)
        ours.callback(os.close, keys)
        termios.tcsetwinsize(slave, (rows, cols))
        modes = termios.tcgetattr(slave)
        modes[0] |= _IUTF8
        termios.tcsetattr(slave, termios.TCSANOW, modes)
        if account.groups is not None:
            os.fchown(slave, account.uid, -1)
        argv, stdio = [account.shell, "-l"], (slave, slave, slave)
        process = spawn(argv, account, stdio, env={"TERM": term}, terminal=True)
        ours.pop_all()
    return _Terminal(process, {master: "stdout"}, keys)


def _signal_groups(groups: set[int], number: int) -> None:
    """A group that is gone is dropped, since its number may be used again."""
    for group in list(groups):
        try:
            os.killpg(group, number)
        except (ProcessLookupError, PermissionError):
            groups.remove(group)


def _groups_of_session(session: int) -> set[int]:
    import psutil

    groups = set()
    for pid in filter(None, psutil.pids()):  # To these calls, 0 is the agent.
        with suppress(OSError):
            if os.getsid(pid) == session:
                groups.add(os.getpgid(pid))
    return groups


def holds_only_zombies(groups: set[int]) -> bool:
    """In a container, orphans are often reaped late or never."""
    import psutil

    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if os.getpgid(pid) in groups and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
                return False
    return True


def _widen_pipe(fd: int) -> None:
    if sys.platform == "linux":
        with suppress(OSError):  # Past the user's quota, it stays as it is.
            fcntl.fcntl(fd, fcntl.F_SETPIPE_SZ, _BULK_READ)
