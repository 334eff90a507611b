"""The host's policy: a local file that no message changes, and that denies whatever it omits."""

import json
import os
import time
from collections.abc import Sequence
from pathlib import Path

from consortium.agent.policy_format import name_problem, parse_policy
from consortium.agent.policy_paths import OwnFiles
from consortium.agent.policy_rules import PolicyDeniedError as PolicyDeniedError
from consortium.agent.policy_rules import Rules as Rules
from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.support.files import explained, make_private_folder, sync_folder, write_private
from consortium.support.toml_files import read_text

POLICY_FILE = "policy.toml"
PAUSE_FILE = "paused"
ALWAYS_WRITTEN = ("ping", "facts")

# File times move in steps, so a file this fresh could change again and look the same.
_SETTLE_NANOSECONDS = 20_000_000

_TEMPLATE = """\
# What the Consortium server may do on this host. An edit applies to the next task.
# A mistake denies everything; `consortium-agent status` says where it is.

# Without a table below, exec and shell give full control of the agent's account.
allow = {allow}

# A table narrows an allowed handler:
#
# [exec]
# argv = [["systemctl", "restart", "nginx"], ["journalctl", "-u", "*"]]
# users = ["root"]
#
# [download]
# paths = ["/var/log", "/etc/nginx/*.conf"]
"""


class PolicyFile:
    """The policy as it is on disk now."""

    def __init__(self, agent_folder: Path) -> None:
        self._folder = agent_folder.absolute()
        self._path = self._folder / POLICY_FILE
        self._pause_path = str(self._folder / PAUSE_FILE)
        self._version: tuple[int, ...] | None = None
        self._rules: dict[str, Rules] = {}
        self._problem: str | None = None

    def rules_for(self, handler: str) -> Rules:
        """Raises PolicyDeniedError unless `handler` may start now."""
        if self.paused():
            raise PolicyDeniedError(
                "The host's owner has paused this agent; `consortium-agent resume` ends the pause."
            )
        if problem := self.problem():
            raise PolicyDeniedError(f"The host's policy denies everything until fixed. {problem}")
        if handler not in self._rules:
            # The server chose the name, and the owner may paste this command into a shell.
            name = "NAME" if name_problem(handler) or len(handler) > 200 else handler
            raise PolicyDeniedError(
                f"The host's policy does not allow {handler!r:.200}. The host's owner can run "
                f"`consortium-agent allow {name}`, or add it to 'allow' in {self._path}."
            )
        return self._rules[handler]

    def paused(self) -> bool:
        return os.access(self._pause_path, os.F_OK)

    def allowed(self) -> list[str]:
        """The handlers that the file allows, paused or not. None, if it has a problem."""
        self._refresh()
        return list(self._rules)

    def problem(self) -> str | None:
        """What is wrong with the file, and where."""
        self._refresh()
        return self._problem

    def _refresh(self) -> None:
        try:
            status = self._path.stat()
            version = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
            if version == self._version:
                return
            settled = abs(time.time_ns() - status.st_ctime_ns) > _SETTLE_NANOSECONDS
            policy = parse_policy(read_text(self._path), self._path)
            own = OwnFiles(self._folder)
            self._rules = {
                name: Rules(name, limits, self._path, own) for name, limits in policy.items()
            }
        except OSError as error:
            self._deny_all(f"Cannot read {self._path}: {error.strerror}.")
        except ConsortiumError as error:
            self._deny_all(str(error))
        else:
            self._version, self._problem = version if settled else None, None

    def _deny_all(self, problem: str) -> None:
        self._version, self._rules, self._problem = None, {}, problem


def write_policy(folder: Path, allow: Sequence[str]) -> None:
    """Write a commented policy that allows `allow`, and `ping` and `facts`."""
    names = list(dict.fromkeys([*ALWAYS_WRITTEN, *allow]))
    check_names(names)
    _store(folder, _TEMPLATE.format(allow=json.dumps(names, ensure_ascii=False)))


def check_names(names: Sequence[str]) -> None:
    for name in names:
        if problem := name_problem(name):
            raise InvalidRequestError(f"Cannot allow that: {problem}")


def install_policy(folder: Path, source: Path) -> None:
    """Make a copy of `source` the policy, if it is a valid one."""
    text = read_text(source)
    parse_policy(text, source)
    _store(folder, text)


def grants_full_control(folder: Path) -> list[str]:
    """The allowed handlers that run any command at all. Raises if the policy is not valid."""
    path = folder / POLICY_FILE
    return [
        name
        for name, limits in parse_policy(read_text(path), path).items()
        if name in ("exec", "shell") and (limits is None or limits.argv is None)
    ]


def pause(folder: Path) -> None:
    write_private(folder / PAUSE_FILE, b"No task starts until `consortium-agent resume`.\n")


def resume(folder: Path) -> None:
    with explained(f"remove {folder / PAUSE_FILE}"):
        (folder / PAUSE_FILE).unlink(missing_ok=True)
        sync_folder(folder)


def _store(folder: Path, text: str) -> None:
    make_private_folder(folder)
    write_private(folder / POLICY_FILE, text.encode())
