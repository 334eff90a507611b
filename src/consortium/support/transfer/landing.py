"""Puts a file or tree in its place whole, or not at all.

Everything is first written to a private folder beside the destination, then synced, then renamed
into place. An archive is not trusted: each member lands under plain names, in a folder that this
landing made, and never through a link.
"""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Self

from consortium.errors import ConsortiumError
from consortium.support.display import printable
from consortium.support.files import explained
from consortium.support.system.open_folder import CAN_SYNC_ALL, Folder, is_plain, kind_of
from consortium.support.system.owners import Owner
from consortium.support.transfer import tar
from consortium.support.transfer.guard import Guard
from consortium.support.transfer.names import CONTENTS, MAX_DEPTH
from consortium.support.transfer.reading import describe_kind
from consortium.support.transfer.staging import staging_folder

DEFAULT_MODE = 0o644
MAX_FOLDERS = 1_000_000
"""Their modes and times are held in memory until the end."""
_SYNCED_ONE_BY_ONE = 16

Accept = Callable[[str, int], bool]
"""Whether an archive may hold a top-level entry of this name and `stat.S_IF*` kind."""
_Stamp = tuple[int, int | None]


class Landing:
    """As with scp, things land in `destination` if it is a folder; else one thing becomes it."""

    def __init__(self, destination: str, guard: Guard, owner: Owner | None = None) -> None:
        self.files = 0
        self._destination, self._guard, self._owner = destination, guard, owner
        self._tops: set[str] = set()
        self._folders: dict[str, _Stamp] = {}
        self._merged = {""}
        self._stage: Folder | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        path = Path(self._destination)
        with _writing(self._destination):
            self._rename = None if path.is_dir() else path.name
        home = str(path.parent if self._rename else path)
        with explained(f"open the folder {printable(home)}"):
            self._home = self._stack.enter_context(Folder.for_writing(home))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def names(self) -> list[str]:
        """What `commit` will put directly in the destination's folder."""
        return sorted(self._tops)

    def add_file(
        self, name: str, content: Iterable[bytes], mode: int | None, mtime_ns: int | None
    ) -> None:
        """With no `mode`, a file that is replaced keeps its own."""
        name = self._rename or name
        stage = self._admit(name, stat.S_IFREG)
        with _writing(self._home.path_of(name)):
            old = self._home.status(name)
            if mode is None:
                mode = old.st_mode & 0o777 if old and stat.S_ISREG(old.st_mode) else DEFAULT_MODE
            self._write(stage, name, content, mode, mtime_ns, old)

    def add_archive(self, chunks: Iterator[bytes], accept: Accept | None = None) -> None:
        first_top = None
        for member, content in tar.Reader(chunks).members():
            top, *rest = member.path.rstrip("/").split("/")
            kind = stat.S_IFDIR if rest else member.kind
            plain = is_plain(top) or (top == CONTENTS and kind == stat.S_IFDIR)
            if not (plain and all(map(is_plain, rest)) and len(rest) < MAX_DEPTH):
                raise _refusal(member, "is not a plain path within the destination")
            if accept and not accept(top, kind):
                raise _refusal(member, "was not asked for")
            if self._rename:
                if (first_top := first_top or top) != top:
                    raise self._not_a_folder()
                top = self._rename
            if names := (rest if top == CONTENTS else [top, *rest]):
                try:
                    self._add(names, member, content)
                except OSError:
                    with _writing(self._home.path_of("/".join(names))):
                        raise

    def commit(self) -> str:
        """Returns where the one thing landed; or, of several, their folder."""
        if stage := self._stage:
            with _writing(self._destination):
                self._check_merge(stage, self._home, "")
                # Inner ones first, since a mode may shut us out. One that moves is done after.
                for path, stamp in reversed(self._folders.items()):
                    if path.rpartition("/")[0] not in self._merged:
                        _stamp_folder(stage, path, stamp)
                if CAN_SYNC_ALL and self.files > _SYNCED_ONE_BY_ONE:
                    stage.sync_all()
                self._merge(stage, self._home, "")
        return self._home.path_of(*self._tops) if len(self._tops) == 1 else self._home.path

    def _admit(self, name: str, kind: int) -> Folder:
        """Judge a top-level name before anything is written for it. Returns the stage."""
        if self._stage and name in self._tops:
            return self._stage
        if not is_plain(name):
            raise ConsortiumError(f"'{printable(name)}' cannot name a file. Give a full path.")
        if (
            self._rename
            and kind != stat.S_IFDIR
            and self._destination.endswith(("/", "/.", os.sep))
        ):
            raise self._not_a_folder()
        with _writing(self._home.path_of(name)):
            self._check_entry(self._home, name, kind)
            self._tops.add(name)
            if self._stage is None:
                self._stage = self._stack.enter_context(staging_folder(self._home))
                self._stack.callback(self._unlock, self._stage)
        return self._stage

    def _add(self, names: list[str], member: tar.Member, content: Iterable[memoryview]) -> None:
        stage = self._admit(names[0], stat.S_IFDIR if len(names) > 1 else member.kind)
        path, mode = "/".join(names), member.mode & 0o777
        if path.rpartition("/")[0] not in self._folders:
            for depth in range(1, len(names)):
                self._add_folder(stage, "/".join(names[:depth]))
        if member.kind == stat.S_IFREG:
            self._write(stage, path, content, mode, member.mtime_ns, None)
        elif member.kind == stat.S_IFDIR:
            self._add_folder(stage, path)
            self._folders[path] = mode, member.mtime_ns
        elif "\0" in member.target:
            raise _refusal(member, "is a link whose target holds a NUL")
        else:
            stage.create_link(path, member.target, member.mtime_ns)
            self._give(stage, path, None)

    def _add_folder(self, stage: Folder, path: str) -> None:
        if path not in self._folders:
            if len(self._folders) >= MAX_FOLDERS:
                raise ConsortiumError(f"The tree has more than {MAX_FOLDERS:,} folders.")
            stage.create_folder(path)  # Fails if an earlier member put a link there.
            self._folders[path] = 0o755, None
            self._give(stage, path, None)

    def _write(
        self,
        stage: Folder,
        path: str,
        content: Iterable[bytes | memoryview],
        mode: int,
        mtime_ns: int | None,
        old: os.stat_result | None,
    ) -> None:
        fd = stage.create_file(path)
        try:
            for piece in content:
                while (written := os.write(fd, piece)) < len(piece):
                    piece = piece[written:]
            self._give(stage, path, old)  # First, since it clears setuid.
            stage.stamp(path, fd, mode, mtime_ns)
            self.files += 1
            if self.files <= _SYNCED_ONE_BY_ONE or not CAN_SYNC_ALL:
                os.fsync(fd)
        finally:
            os.close(fd)

    def _give(self, stage: Folder, path: str, old: os.stat_result | None) -> None:
        """To the owner that was asked for; else, if we may, to that of the file it replaces."""
        if self._owner:
            stage.give(path, self._owner)
        elif old and stat.S_ISREG(old.st_mode):
            with suppress(OSError):
                stage.give(path, (old.st_uid, old.st_gid))

    def _check_entry(self, folder: Folder, name: str, kind: int) -> os.stat_result | None:
        """What `name` is now, if a thing of `kind` may replace it or merge with it."""
        self._guard.check_entry(folder.fd, name)
        old = folder.status(name)
        if not old or kind_of(old) == kind or (kind_of(old), kind) == (stat.S_IFREG, stat.S_IFLNK):
            return old
        # Whoever copies onto a link, such as /dev/stdout, means what it leads to.
        advice = " Name what it leads to, or remove it." if kind_of(old) == stat.S_IFLNK else ""
        raise ConsortiumError(
            f"{printable(folder.path_of(name))} is a {describe_kind(old)}, which a "
            f"{'folder' if kind == stat.S_IFDIR else 'file'} does not replace.{advice}"
        )

    def _check_merge(self, stage: Folder, home: Folder, prefix: str) -> None:
        """Find all that could stop `_merge`, before it moves anything."""
        same_disk = os.fstat(home.fd).st_dev == os.fstat(stage.fd).st_dev
        is_writable = home.is_writable() or self._is_read_only_copy(home, prefix[:-1])
        obstacle = None if is_writable else "is not writable"
        obstacle = obstacle if same_disk else "is another file system; copy into it directly"
        for entry in stage.entries():
            name, path = entry.name, prefix + entry.name
            is_folder = path in self._folders
            kind = stat.S_IFLNK if entry.is_symlink() else stat.S_IFREG
            old = self._check_entry(home, name, stat.S_IFDIR if is_folder else kind)
            if old and is_folder:
                self._merged.add(path)
                with stage.enter(name) as inner, home.enter(name) as inner_home:
                    self._check_merge(inner, inner_home, path + "/")
            elif obstacle:
                raise ConsortiumError(f"{printable(home.path)} {obstacle}.")
            elif old and home.protects(old):
                raise ConsortiumError(
                    f"{printable(home.path_of(name))} is another user's, in a sticky folder."
                )
            elif old and not self._owner and _owners_differ(old, entry.stat(follow_symlinks=False)):
                self._give(stage, name, old)

    def _merge(self, stage: Folder, home: Folder, prefix: str) -> None:
        for name in [entry.name for entry in stage.entries()]:
            path = prefix + name
            if path in self._merged:
                with stage.enter(name) as inner, home.enter(name) as inner_home:
                    read_only = self._is_read_only_copy(inner_home, path)
                    with inner_home.made_writable() if read_only else nullcontext():
                        self._merge(inner, inner_home, path + "/")
                    with suppress(PermissionError):  # It may be someone else's, like /tmp.
                        home.stamp(name, inner_home.fd, None, self._folders[path][1])
            else:
                stage.move(name, home)
                if path in self._folders:
                    _stamp_folder(home, name, self._folders[path])
        if home.is_readable:
            home.sync()
        else:
            stage.sync_all()

    def _is_read_only_copy(self, folder: Folder, path: str) -> bool:
        """Whether an earlier copy of a read-only folder could be what shuts us out of this one."""
        if not path or self._folders[path][0] & stat.S_IWUSR:
            return False
        return folder.is_ours() and not folder.is_writable()

    def _unlock(self, stage: Folder) -> None:
        """A commit that failed may have left read-only folders in the stage."""
        for path, (mode, _) in self._folders.items():
            if mode & 0o700 != 0o700:
                with suppress(OSError):
                    stage.unlock(path)

    def _not_a_folder(self) -> ConsortiumError:
        return ConsortiumError(f"{printable(self._destination)} is not a folder. Create it first.")


def _writing(path: str) -> AbstractContextManager[None]:
    return explained(f"write {printable(path)}")


def _stamp_folder(parent: Folder, name: str, stamp: _Stamp) -> None:
    with parent.enter(name) as folder:
        parent.stamp(name, folder.fd, *stamp)


def _owners_differ(one: os.stat_result, other: os.stat_result) -> bool:
    return (one.st_uid, one.st_gid) != (other.st_uid, other.st_gid)


def _refusal(member: tar.Member, reason: str) -> ConsortiumError:
    return ConsortiumError(f"Refused the archive: '{printable(member.path[:200])}' {reason}.")
