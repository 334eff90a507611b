"""Sets of real paths: those that a policy lists, and those that are the agent's own.

Tests run once for each file of a tree, so they work on plain strings.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator
from fnmatch import fnmatchcase
from pathlib import Path

_WILDCARD = re.compile(r"[*?[]")
_WHOLE_WILDCARD = re.compile(r"[*?]|\[!?+]?+[^]]*]")
_PROCESS_INSIDES = re.compile(
    r"(?P<mount>.*?)/(?P<id>\d+)(?:/task/\d+)?/(?:mem|environ|fd|fdinfo|map_files)(?:/|$)"
)
_ALL_MEMORY = ("/proc/kcore", "/dev/mem", "/dev/kmem")


def has_wildcard(pattern: str) -> bool:
    return _WILDCARD.search(pattern) is not None


class ListedPaths:
    """Files, folders and globs. A folder, listed or matched, covers all that is below it."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._patterns: list[tuple[str, tuple[str, ...]]] = []
        for pattern in patterns:
            parts = Path(os.path.normcase(pattern)).parts
            fixed = next((at for at, part in enumerate(parts) if has_wildcard(part)), len(parts))
            self._patterns.append((_prefix(os.path.realpath(Path(*parts[:fixed]))), parts[fixed:]))

    def covers(self, real_path: str, matches: Callable[[str, str], bool] = fnmatchcase) -> bool:
        path = _prefix(real_path)
        for root, globs in self._patterns:
            if path.startswith(root):
                names = _names_below(root, path)
                if len(names) >= len(globs) and all(map(matches, names, globs)):
                    return True
        return False

    def covers_pattern(self, real_pattern: str) -> bool:
        """Whether all that it could ever match is covered."""
        return self.covers(real_pattern, _is_within)

    def leads_to(self, real_path: str) -> bool:
        """Whether it is covered, or something below it could be."""
        path = _prefix(real_path)
        return any(
            all(map(fnmatchcase, _names_below(root, path), globs))
            for root, globs in self._patterns
            if path.startswith(root) or root.startswith(path)
        )


def _names_below(root: str, path: str) -> list[str]:
    return path[len(root) :].split(os.sep)[:-1]  # noqa: PTH206


def _is_within(pattern: str, listed: str) -> bool:
    """Errs towards no: only a listed `*` stands for a wildcard, unless the two are the same."""
    if not has_wildcard(pattern):
        return fnmatchcase(pattern, listed)
    only_stars = not has_wildcard(listed.replace("*", ""))
    masked = _WHOLE_WILDCARD.sub("\0", pattern)
    return pattern == listed or (only_stars and fnmatchcase(masked, listed))


def folders_left(path: str) -> Iterator[str]:
    """Each folder that a `..` in `path` steps out of. The path works only if they exist."""
    parts = Path(path).parts if ".." in path else ()
    return (os.path.realpath(Path(*parts[:at])) for at, part in enumerate(parts) if part == "..")


class OwnFiles:
    """The agent's folder and memory, by whatever road they are reached."""

    def __init__(self, folder: Path) -> None:
        self._folder = os.path.realpath(folder)
        self._folder_status = folder.stat()
        # The owner may keep the policy or the key elsewhere, behind a link.
        links = [entry for entry in folder.iterdir() if entry.is_symlink()]
        linked = map(os.path.realpath, links)
        # Replacing a link on the way to either would hand the agent other files.
        on_the_way = _links_on_the_way([folder, *links])
        self._roots = tuple(map(_prefix, (self._folder, *linked, *on_the_way, *_ALL_MEMORY)))
        self._above = {str(step) for root in self._roots for step in Path(root).parents}

    def could_bring(self, real_path: str) -> bool:
        """Whether a tree or link put here could supply an own file that does not exist yet."""
        return os.path.normcase(real_path) in self._above and not Path(real_path).is_dir()

    def holds_path(self, real_path: str) -> bool:
        if _prefix(real_path).startswith(self._roots):
            return True
        # Each thread has a number of its own under /proc, which may be mounted anywhere.
        process = _PROCESS_INSIDES.match(real_path)
        return process is not None and os.access(
            f"{process['mount']}/self/task/{process['id']}", os.F_OK
        )

    def holds_file(self, real_path: str, status: os.stat_result) -> bool:
        """Whether this is the folder, or a file in it, behind a hard link or a second mount."""
        if stat.S_ISDIR(status.st_mode):
            return os.path.samestat(status, self._folder_status)
        if status.st_nlink > 1:
            names = os.listdir(self._folder)  # noqa: PTH208
        else:
            names = [real_path.rpartition(os.sep)[2]]
        return any(is_same_file(self._folder + os.sep + name, status) for name in names)


def _links_on_the_way(paths: list[Path]) -> set[str]:
    """Each link that the system follows in order to reach `paths`."""
    found: set[str] = set()
    while paths:
        path = paths.pop()
        for step in filter(Path.is_symlink, (path, *path.parents)):
            link = Path(os.path.realpath(step.parent), step.name)
            if str(link) not in found:
                found.add(str(link))
                paths.append(link.parent / link.readlink())
    return found


def is_same_file(path: str, status: os.stat_result) -> bool:
    try:
        return os.path.samestat(os.stat(path), status)  # noqa: PTH116
    except FileNotFoundError:
        return False


def _prefix(path: str) -> str:
    """With a closing separator, so that /var/log does not cover /var/logins."""
    return os.path.normcase(path).rstrip(os.sep) + os.sep
