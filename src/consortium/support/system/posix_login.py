"""Starts a process in the state that a login would give it, whatever the agent's own is."""

# ruff: noqa: E402 (the assertion tells mypy to skip the rest on other systems)
import sys

assert sys.platform != "win32"

import asyncio
import errno
import fcntl
import os
import pwd
import resource
import signal
import subprocess
import termios
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from consortium.errors import ConsortiumError, NotFoundError, PermissionDeniedError
from consortium.support.system.child import ProgramError, working_folder
from consortium.support.system.host import account_name
from consortium.support.system.open_files import raise_descriptor_limit

SHELL = "/bin/sh"
DESCRIPTOR_LIMIT = 1024
UMASK = 0o022

_AGENT_DESCRIPTOR_LIMIT = 10_240
_PATH = (
    *("/opt/homebrew/bin", "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin"),
    *("/sbin", "/bin", "/snap/bin", "/run/current-system/sw/bin"),
)
_INHERITED = ("LANG", "LC_ALL", "TZ")


@dataclass(frozen=True, slots=True)
class Account:
    uid: int
    gid: int
    groups: list[int] | None
    """None for the agent's own account, which needs no change of user."""
    shell: str
    env: dict[str, str]


async def find_account(user: str | None) -> Account:
    if user is None or user == account_name():
        return own_account()
    # The lookup may go over the network.
    return await asyncio.to_thread(_other_account, user)


def spawn(
    argv: Sequence[str],
    account: Account,
    stdio: tuple[int, int, int],
    *,
    cwd: str | None = None,
    env: Mapping[str, str],
    terminal: bool = False,
) -> "subprocess.Popen[bytes]":
    """Start `argv` as the leader of a new session. With `terminal`, its stdin controls that."""
    _stop_passing_signals_on()
    _make_room_for_descriptors()
    home = account.env["HOME"]
    folder = working_folder(home if os.access(home, os.X_OK) else "/", cwd)
    switches = account.groups is not None

    def start(prepare: Callable[[], None] | None = None) -> "subprocess.Popen[bytes]":
        return subprocess.Popen(
            argv,
            stdin=stdio[0],
            stdout=stdio[1],
            stderr=stdio[2],
            cwd=folder,
            env={**account.env, **env},
            start_new_session=True,
            umask=UMASK,
            user=account.uid if switches else None,
            group=account.gid if switches else None,
            extra_groups=account.groups,
            preexec_fn=prepare,
        )

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    limit = min(soft, DESCRIPTOR_LIMIT)

    def prepare() -> None:
        # Between fork and exec, where a lock may be held for ever: bare system calls only.
        # A shell could do these too, but it would drop or reset variables of `env`.
        resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
        if terminal:
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        os.chdir(folder)  # `Popen` entered it with the agent's rights, not the user's.

    try:
        # The quick way lowers the agent's own limit for an instant, so it needs room below that.
        if not (switches or terminal) and max(stdio) < DESCRIPTOR_LIMIT // 2:
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            try:
                return start()
            except OSError as error:
                if error.errno != errno.EMFILE:
                    raise
            finally:
                resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
        return start(prepare)
    except subprocess.SubprocessError:  # All that is told of a failure in `prepare`.
        raise ConsortiumError(
            f"Cannot enter the folder {folder!r:.500} as {account.env['USER']!r}: "
            "Permission denied."
        ) from None
    except OSError as error:
        if error.filename == folder and not (Path(folder).is_dir() and os.access(folder, os.X_OK)):
            raise ConsortiumError(
                f"Cannot enter the folder {folder!r:.500}: {error.strerror}."
            ) from None
        raise ProgramError(argv[0], error) from None


@cache
def own_account() -> Account:
    try:
        entry = pwd.getpwuid(os.geteuid())
    except KeyError:
        # A container may run as a bare number.
        entry = pwd.struct_passwd((account_name(), "", os.geteuid(), os.getegid(), "", "/", ""))
    return _account(entry, None)


def _other_account(user: str) -> Account:
    try:
        entry = pwd.getpwnam(user)
    except (KeyError, ValueError):  # The second is for a NUL.
        raise NotFoundError(f"This host has no user {user!r:.200}.") from None
    if os.geteuid() != 0:
        raise PermissionDeniedError(
            f"Cannot become {user!r}: the agent runs as {account_name()!r}, not as root."
        )
    return _account(entry, os.getgrouplist(user, entry.pw_gid))


def _account(entry: pwd.struct_passwd, groups: list[int] | None) -> Account:
    # A service account has no shell of its own. The host's policy says whether it gets one.
    shell = SHELL if Path(entry.pw_shell).name in ("", "nologin", "false") else entry.pw_shell
    env = {name: os.environ[name] for name in _INHERITED if name in os.environ} | {
        "HOME": entry.pw_dir or "/",
        "USER": entry.pw_name,
        "LOGNAME": entry.pw_name,
        "SHELL": shell,
        "PATH": ":".join(filter(os.path.isdir, _PATH)),
    }
    return Account(entry.pw_uid, entry.pw_gid, groups, shell, env)


@cache
def _stop_passing_signals_on() -> None:
    """An ignored or blocked signal, as `nohup` or `&` leaves it, is inherited through `exec`.

    A caught one is not, so catching it and doing nothing serves the agent and its children both.
    """
    if threading.current_thread() is not threading.main_thread():
        return
    # `Popen` itself restores the two that Python ignores.
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


@cache
def _make_room_for_descriptors() -> None:
    """Each child costs the agent up to four, so the usual limit would not do for 256 of them."""
    raise_descriptor_limit(_AGENT_DESCRIPTOR_LIMIT)
