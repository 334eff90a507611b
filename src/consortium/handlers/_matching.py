"""What a pattern matches on the host, found without a look at what the policy keeps closed."""

# pathlib would drop a closing `/` or `/.`.
# ruff: noqa: PTH116, PTH118

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatch
from itertools import islice

from consortium.agent import Rules
from consortium.errors import LimitError, NotFoundError
from consortium.support.display import printable
from consortium.support.transfer.names import has_wildcard
from consortium.support.transfer.reading import describe_kind

MAX_MATCHES = 50_000
"""At each step of a pattern. They are held in memory."""
_SEPARATOR = re.compile(f"[/{re.escape(os.sep)}]")


def find_matches(pattern: str, policy: Rules) -> tuple[list[str], list[str]]:
    """The files and folders that `pattern` matches, and a warning if it matches anything else."""
    matches, left_out = [], []
    for path in sorted(_expand(pattern, policy)):
        policy.check_path(path)
        if not os.path.lexists(path):
            continue
        if kind := _uncopyable_kind(path):
            left_out.append(f"{printable(path)}, a {kind}")
        else:
            matches.append(path)
    more = f", and {len(left_out) - 1:,} more such matches" if len(left_out) > 1 else ""
    if not matches:
        but = f" but {left_out[0]}{more}" if left_out else ""
        raise NotFoundError(f"Nothing matches {printable(pattern)}{but}.")
    return matches, [f"Left out {left_out[0]}{more}."] if left_out else []


def _expand(pattern: str, policy: Rules) -> list[str]:
    drive, rest = os.path.splitdrive(pattern)
    steps = _SEPARATOR.split(rest)[1:]
    found = [drive + os.sep]
    for at, step in enumerate(steps):
        if not has_wildcard(step):
            found = [os.path.join(folder, step) for folder in found]
            continue
        # Anew at each step, since an earlier one may have matched a link that leads out.
        for folder in found:
            policy.check_pattern(os.path.join(folder, *steps[at:]))
        found = list(islice(_entries(found, step), MAX_MATCHES + 1))
        if len(found) > MAX_MATCHES:
            raise LimitError(
                f"{printable(pattern)} matches more than {MAX_MATCHES:,} names. "
                "Narrow it, or copy the folder with `cp -r`."
            )
    return found


def _entries(folders: list[str], step: str) -> Iterator[str]:
    """As in a shell, what cannot be listed matches nothing."""
    for folder in folders:
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                if (step[0] == "." or entry.name[0] != ".") and fnmatch(entry.name, step):
                    yield entry.path


def _uncopyable_kind(path: str) -> str | None:
    try:
        status = os.stat(path)
    except OSError as error:
        leads_nowhere = error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
        return "dangling link" if leads_nowhere else None
    is_copyable = stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR)
    return None if is_copyable else describe_kind(status)
