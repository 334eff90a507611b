"""Commands and terminals on Windows, whose pipes can be waited on only by threads."""

# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)
import sys

assert sys.platform == "win32"

import asyncio
import codecs
import os
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from consortium.errors import ConsortiumError, PermissionDeniedError
from consortium.support.signals import Signal, deadline_after
from consortium.support.system.child import Child, Output, ProgramError, Terminal, working_folder
from consortium.support.system.host import account_name

_READ_SIZE = 64 * 1024
_READS_AHEAD = 16
_POLL_SECONDS = 0.01
_INHERITED = (
    *("ALLUSERSPROFILE", "APPDATA", "COMPUTERNAME", "COMSPEC", "HOMEDRIVE", "HOMEPATH"),
    *("LOCALAPPDATA", "NUMBER_OF_PROCESSORS", "OS", "PATHEXT", "PROCESSOR_ARCHITECTURE"),
    *("PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PSMODULEPATH", "PUBLIC", "SYSTEMDRIVE"),
    *("SYSTEMROOT", "TEMP", "TMP", "USERDOMAIN", "USERNAME", "USERPROFILE", "WINDIR"),
)


class _Threaded(Child):
    """Each function that it is given may block. A reader returns no bytes at its end."""

    def __init__(
        self,
        pid: int,
        readers: Mapping[str, Callable[[], bytes]],
        wait: Callable[[], int],
        write: Callable[[bytes], object],
        close_input: Callable[[], object],
    ) -> None:
        self._loop = asyncio.get_running_loop()
        self._pid, self._write, self._close_input = pid, write, close_input
        self._open = set(readers)
        self._waiting: Output = []
        self._room = threading.Semaphore(_READS_AHEAD)
        self._closed = False
        self._changed, self._exited = Signal(), asyncio.Event()
        self._writer = ThreadPoolExecutor(1)
        for name, read in readers.items():
            threading.Thread(target=self._keep_reading, args=(name, read), daemon=True).start()
        threading.Thread(target=lambda: self._tell(self._on_exit, wait()), daemon=True).start()

    @property
    def output_ended(self) -> bool:
        return not (self._open or self._waiting)

    def read(self) -> Output:
        waiting, self._waiting = self._waiting, []
        if waiting:
            self._room.release(len(waiting))
        names = dict.fromkeys(name for name, _ in waiting)
        return [(name, b"".join(data for each, data in waiting if each == name)) for name in names]

    async def wait_for_exit(self, timeout: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await self._exited.wait()

    async def wait_for_output(self, timeout: float | None = None) -> None:
        if not self._waiting:
            with suppress(TimeoutError):
                await self._changed.wait(deadline_after(timeout))

    async def write(self, data: bytes) -> None:
        await self._loop.run_in_executor(self._writer, self._write, data)

    def close_input(self) -> None:
        self._writer.submit(self._close_input)

    async def stop(self, grace: float) -> None:
        # Windows cannot ask a process on another console to end.
        if self.exit_code is None:
            await asyncio.to_thread(_kill_tree, self._pid)
            await self.wait_for_exit(grace)

    def close(self) -> None:
        self._closed = True
        self._room.release(_READS_AHEAD)
        self.close_input()
        self._writer.shutdown(wait=False)

    def _keep_reading(self, name: str, read: Callable[[], bytes]) -> None:
        with suppress(OSError):
            while self._room.acquire() and not self._closed and (data := read()):
                self._tell(self._on_output, name, data)
        self._tell(self._on_output, name, b"")

    def _tell(self, callback: Callable[..., None], *args: Any) -> None:
        with suppress(RuntimeError):  # The agent has stopped.
            self._loop.call_soon_threadsafe(callback, *args)

    def _on_output(self, name: str, data: bytes) -> None:
        if data:
            self._waiting.append((name, data))
        else:
            self._open.remove(name)
        self._changed.notify()

    def _on_exit(self, code: int) -> None:
        self.exit_code = code
        self._exited.set()
        self._changed.notify()


class _Console(_Threaded, Terminal):
    """Uses pywinpty's bare `PTY`, since its `PtyProcess` opens a listening port."""

    def __init__(self, cols: int, rows: int, env: Mapping[str, str]) -> None:
        from winpty import PTY, WinptyError

        self._error = WinptyError
        self._decode = codecs.getincrementaldecoder("utf-8")("replace").decode
        block = "".join(f"{name}={value}\0" for name, value in env.items())
        try:
            self._pty = PTY(cols, rows)
            self._pty.spawn(env.get("COMSPEC", "cmd.exe"), cwd=str(Path.home()), env=block)
        except WinptyError as error:
            raise ConsortiumError(f"Cannot open a terminal: {error}") from None
        readers = {"stdout": self._read_screen}
        super().__init__(self._pty.pid, readers, self._wait_for_shell, self._type, lambda: None)

    def resize(self, cols: int, rows: int) -> None:
        with suppress(self._error):
            self._pty.set_size(cols, rows)

    def _read_screen(self) -> bytes:
        with suppress(self._error):
            while not self._closed:
                if text := self._pty.read(blocking=False):
                    return str(text).encode(errors="replace")
                time.sleep(_POLL_SECONDS)
        return b""

    def _type(self, keys: bytes) -> None:
        try:
            self._pty.write(self._decode(keys))
        except self._error as error:
            raise BrokenPipeError(str(error)) from None

    def _wait_for_shell(self) -> int:
        while self._pty.isalive():
            time.sleep(_POLL_SECONDS)
        return int(self._pty.get_exitstatus())


async def start_command(
    command: str | Sequence[str],
    *,
    cwd: str | None,
    env: Mapping[str, str],
    user: str | None,
    takes_input: bool,
) -> Child:
    """`command` is a line for the shell, or a program and its arguments."""
    folder = working_folder(str(Path.home()), cwd)
    if not Path(folder).is_dir():
        raise ConsortiumError(f"Cannot enter the folder {folder!r:.500}: there is no such folder.")
    is_line = isinstance(command, str)
    try:
        process = subprocess.Popen(
            command,
            shell=is_line,
            stdin=subprocess.PIPE if takes_input else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            cwd=folder,
            env=_login_environment(user) | {name.upper(): value for name, value in env.items()},
            creationflags=subprocess.CREATE_NO_WINDOW,
        )
    except OSError as error:
        raise ProgramError("cmd.exe" if is_line else command[0], error) from None

    def read(name: str) -> bytes:
        return os.read(getattr(process, name).fileno(), _READ_SIZE)

    def write(data: bytes) -> None:
        if process.stdin:
            process.stdin.write(data)
            process.stdin.flush()

    readers = {name: partial(read, name) for name in ("stdout", "stderr")}
    return _Threaded(
        process.pid, readers, process.wait, write, lambda: process.stdin and process.stdin.close()
    )


async def start_terminal(*, term: str, cols: int, rows: int, user: str | None) -> Terminal:
    return _Console(cols, rows, _login_environment(user) | {"TERM": term})


def _login_environment(user: str | None) -> dict[str, str]:
    if user is not None and user.casefold() != account_name().casefold():
        raise PermissionDeniedError(
            f"Cannot become {user!r:.200}: on Windows, only the agent's own account can be used."
        )
    virtual = Path(sys.prefix) if sys.prefix != sys.base_prefix else None
    path = os.pathsep.join(each for each in os.get_exec_path() if Path(each).parent != virtual)
    return {name: os.environ[name] for name in _INHERITED if name in os.environ} | {"PATH": path}


def _kill_tree(pid: int) -> None:
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                process.kill()
