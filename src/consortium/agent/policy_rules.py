"""The one place where the host's policy is enforced. A handler has it as `task.policy`."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

from consortium.agent.policy_format import Limits
from consortium.agent.policy_paths import (
    ListedPaths,
    OwnFiles,
    folders_left,
    has_wildcard,
    is_same_file,
)
from consortium.errors import ConsortiumError
from consortium.support.system.descriptors import real_path
from consortium.support.system.host import account_name

# On Windows a colon would name a stream of another file.
_NOT_IN_A_NAME = frozenset("/\\:\0" if os.name == "nt" else "/\0")


class PolicyDeniedError(ConsortiumError):
    code = "policy_denied"
    status = 403


class Rules:
    """What one handler may do. Each check returns nothing or raises PolicyDeniedError."""

    def __init__(self, handler: str, limits: Limits | None, source: Path, own: OwnFiles) -> None:
        self._where = f"under [{handler}] in {source}"
        self._limits = limits
        self._own = own
        self._paths = None if limits is None or limits.paths is None else ListedPaths(limits.paths)

    def require_listed(self, key: Literal["argv", "paths", "users"]) -> None:
        """Call if the handler is to do nothing until the owner has narrowed it by `key`."""
        if getattr(self._limits, key, None) is None:
            raise PolicyDeniedError(
                f"This handler does only what the host's policy lists in {key!r} {self._where}, "
                "and there is no such list. The host's owner can add it."
            )

    def check_command(
        self,
        *,
        command: str | None = None,
        argv: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
    ) -> None:
        """Call before starting a process. `command` is a line for the shell."""
        if self._limits is None or self._limits.argv is None:
            return
        # Each of these changes what a listed command does: PATH, LD_PRELOAD, a Makefile nearby.
        for what, given in (("shell command", command is not None), ("env", env), ("cwd", cwd)):
            if given:
                raise PolicyDeniedError(
                    f"The host's policy allows only the commands in 'argv' {self._where}, "
                    f"so no {what}. Send the command as separate words, and nothing else."
                )
        words = list(argv or ())
        for pattern in self._limits.argv:
            if len(pattern) == len(words) and all(map(_word_matches, words, pattern)):
                return
        raise self._unlisted("the command", words, "argv")

    def check_user(self, user: str | None) -> None:
        """Call before acting as `user` or giving it a file. None is the agent's own account."""
        if self._limits is None:
            return
        own = account_name()
        name = own if user is None else user
        if name not in ([own] if self._limits.users is None else self._limits.users):
            raise self._unlisted("the user", name, "users")

    def check_mode(self, mode: int) -> None:
        """Call before giving a file `mode`. A setuid file would act outside any limits."""
        if self._limits is not None and mode & ~0o777:
            raise PolicyDeniedError(
                f"The host's policy has limits {self._where}, so it allows no setuid, setgid or "
                f"sticky bit. Give a mode like {mode & 0o777:04o}."
            )

    def check_path(self, path: str) -> None:
        """Call before any look at `path`, so that no error tells what exists outside the policy.

        A link may be swapped after this, so what is then opened still needs `check_open`.
        """
        self._check_named(path, ListedPaths.covers)

    def check_pattern(self, pattern: str) -> None:
        """As `check_path`, for all that a glob could match."""
        self._check_named(pattern, ListedPaths.covers_pattern)

    def check_destination(self, path: str) -> None:
        """As `check_path`, but a folder above an allowed path passes too."""
        self._check_named(path, ListedPaths.leads_to)

    def check_open(self, fd: int) -> None:
        """Call after opening a file or folder, and before reading, listing or changing it."""
        self._check_path(*self._locate(fd))

    def check_entry(self, dir_fd: int, name: str | bytes) -> None:
        """Call before creating, replacing or reading as a link `name` in an opened folder.

        This judges the name and not what it points to, so act on it without following links.
        """
        name = os.fsdecode(name)
        if name in ("", ".", "..") or not _NOT_IN_A_NAME.isdisjoint(name):
            raise PolicyDeniedError(f"{name!r:.200} is not a plain name within a folder.")
        folder, is_own = self._locate(dir_fd)
        path = folder.rstrip(os.sep) + os.sep + name
        self._check_path(path, is_own or self._own.could_bring(path))

    def _check_named(self, path: str, allows: Callable[[ListedPaths, str], bool]) -> None:
        """A denial repeats `path` as it was given, and never tells where a link leads."""
        places = [*folders_left(path), os.path.realpath(path)]
        if self._paths is not None and not all(allows(self._paths, place) for place in places):
            raise self._unlisted("the path", path, "paths")
        if any(map(self._own.holds_path, places)):
            raise _agents_own(path)

    def _locate(self, fd: int) -> tuple[str, bool]:
        """The real path, and whether the file is the agent's own under another name."""
        try:
            # In this order, a hard link that is removed meanwhile shows in one or the other.
            status, path = os.fstat(fd), real_path(fd)
            is_own = self._own.holds_file(path, status)
            is_deleted = path.endswith(" (deleted)") and not is_same_file(path, status)
        except OSError as error:
            raise PolicyDeniedError(
                f"The host's policy cannot tell where this file is: {error.strerror}."
            ) from None
        # Pipes, sockets and deleted files are reached only through a process's descriptors.
        if is_deleted or not os.path.isabs(path):  # noqa: PTH117
            raise PolicyDeniedError(f"The host's policy refuses {path!r}, which is in no folder.")
        return path, is_own

    def _check_path(self, path: str, is_own: bool) -> None:
        if is_own or self._own.holds_path(path):
            raise _agents_own(path)
        if self._paths is not None and not self._paths.covers(path):
            raise self._unlisted("the path", path, "paths")

    def _unlisted(self, kind: str, value: object, key: str) -> PolicyDeniedError:
        return PolicyDeniedError(
            f"The host's policy does not allow {kind} {value!r:.1000}. "
            f"The host's owner can add it to {key!r} {self._where}."
        )


def _agents_own(path: str) -> PolicyDeniedError:
    return PolicyDeniedError(f"{path!r:.1000} is the agent's own; no policy allows it.")


def _word_matches(word: str, pattern: str) -> bool:
    """A wildcard stands for a value: never for an option, nor for a way out of a folder."""
    if not has_wildcard(pattern):
        return word == pattern
    if word.startswith("-") and not pattern.startswith("-"):
        return False
    return ".." not in re.split(r"[/\\=]", word) and fnmatchcase(word, pattern)
