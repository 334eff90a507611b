"""The text of a systemd unit or a launchd job. Nothing here writes a file or starts a service."""

import re
import sys
import sysconfig
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from consortium.errors import InvalidRequestError
from consortium.support.system.host import account_name

# Well above the agent's drain and clean-up. A kill would come before it has handed its commands on.
_STOP_SECONDS = 90

_UNIT = """\
[Unit]
Description=Consortium {role}
Wants=network-online.target
After=network-online.target
StartLimitIntervalSec=0

[Service]
Type=exec
User={user}
ExecStart={command}
Restart=on-failure
RestartSec=5
# Exit code 2 is a wrong call or set-up, which no restart mends.
RestartPreventExitStatus=2
TimeoutStopSec={stop_seconds}
{particulars}
[Install]
WantedBy=multi-user.target
"""
_PARTICULARS = {
    "agent": """\
# Signal the agent alone, so that a package upgrade that it started outlives a restart.
KillMode=process
# A command that runs out of memory does not take the agent with it.
OOMPolicy=continue
TasksMax=infinity
# No sandbox: commands would inherit it. policy.toml says what may run.
""",
    "server": """\
ExecReload=/bin/sh -c 'kill -HUP "$$MAINPID"'
LimitNOFILE=524288
NoNewPrivileges=yes
PrivateTmp=yes
ProtectSystem=full
""",
}


def service_options(function: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the parameters `manager` and `user`."""
    manager = click.argument("manager", type=click.Choice(["systemd", "launchd"]))
    user = click.option(
        "--user",
        metavar="NAME",
        default=account_name,
        help="The account to run as. Default: yours.",
    )
    return manager(user(function))


def installed_program(name: str) -> Path:
    """Links are not followed: one may be how the owner switches between versions."""
    running = Path(sys.argv[0])
    return running.absolute() if running.name == name else Path(sysconfig.get_path("scripts"), name)


def service_file(manager: str, role: str, command: Sequence[object], user: str) -> str:
    words = [str(word) for word in command]
    if not re.fullmatch(r"\w[\w.@-]*", user, re.ASCII):
        raise InvalidRequestError(f"{user!r} is not an account's name. Give one with --user.")
    for word in words:
        if not word.isprintable():
            raise InvalidRequestError(f"A service file cannot hold the path {word!r}. Rename it.")
    if manager == "launchd":
        return _launchd_job(role, words, user)
    program, *arguments = words
    # systemd expands variables in the arguments only.
    line = " ".join(map(_quoted, [program, *(word.replace("$", "$$") for word in arguments)]))
    return _UNIT.format(
        role=role,
        user=user,
        command=line,
        stop_seconds=_STOP_SECONDS,
        particulars=_PARTICULARS[role],
    )


def _quoted(word: str) -> str:
    if re.fullmatch(r"[\w/.-]+", word):
        return word
    return '"{}"'.format(word.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%"))


def _launchd_job(role: str, words: list[str], user: str) -> str:
    import plistlib

    folder = words[words.index("--data") + 1]
    job = {
        "Label": f"consortium.{role}",
        "ProgramArguments": words,
        "UserName": user,
        "RunAtLoad": True,
        "KeepAlive": {"SuccessfulExit": False},
        "ExitTimeOut": _STOP_SECONDS,
        "AbandonProcessGroup": role == "agent",
        "StandardErrorPath": f"{folder}/{role}.log",
    }
    return plistlib.dumps(job, sort_keys=False).decode()
