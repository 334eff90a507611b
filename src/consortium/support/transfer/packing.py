"""Files and trees as one tar stream. Links within a tree are packed as links, never followed."""

import os
import stat
import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing

from blake3 import blake3

from consortium.errors import ConsortiumError, LimitError
from consortium.support.display import printable
from consortium.support.system.open_folder import Folder, kind_of
from consortium.support.transfer import tar
from consortium.support.transfer.chunks import CHUNK, MAX_WARNINGS
from consortium.support.transfer.guard import Guard
from consortium.support.transfer.names import MAX_DEPTH, clash, copy_name
from consortium.support.transfer.reading import MAX_MISSTATED, Source, describe_kind, reading

MEASURE_SECONDS = 0.5

_Step = tuple[str, Source | tar.Member]


class Packer:
    def __init__(self, paths: Sequence[str], guard: Guard, *, recursive: bool) -> None:
        self.files = 0
        self._guard = guard
        self._warnings: list[str] = []
        self._warned = 0
        self._paths: dict[str, str] = {}
        # So that `measure` need not open each of a pattern's many matches again.
        self._named_files: dict[str, tar.Member] = {}
        for path in paths:
            with Source.open(path, guard) as source:
                if not source.is_folder:
                    self._named_files[path] = _member(path, source.status, source.status.st_size)
                elif not recursive:
                    raise ConsortiumError(
                        f"{printable(path)} is a folder. Copy it with `cp -r`, or download it "
                        "with recursive=true."
                    )
            if (other := self._paths.setdefault(copy_name(path), path)) != path:
                raise clash(other, path)

    @property
    def warnings(self) -> list[str]:
        """What was left out, or changed meanwhile."""
        more = self._warned - len(self._warnings)
        return self._warnings + ([f"There were {more:,} more such warnings."] if more else [])

    def measure(self) -> int | None:
        """About how long the stream will be; None for a tree too large to count in a moment."""
        deadline, total = time.monotonic() + MEASURE_SECONDS, len(tar.END)
        with closing(self._steps(measuring=True)) as steps:
            for _, found in steps:
                size = found.size if isinstance(found, tar.Member) else found.status.st_size
                total += tar.BLOCK + size + -size % tar.BLOCK
                if time.monotonic() > deadline:
                    return None
        return total

    def chunks(self, digest: blake3) -> Generator[bytes, None, None]:
        """The stream, in pieces of at most CHUNK, added to `digest`."""
        self._warnings, self._warned = [], 0
        held: list[bytes] = []
        size = 0
        with closing(self._pieces()) as pieces:
            for piece in pieces:
                if size + len(piece) > CHUNK:
                    digest.update(chunk := b"".join(held))
                    yield chunk
                    held, size = [], 0
                held.append(piece)
                size += len(piece)
        digest.update(chunk := b"".join(held))
        yield chunk

    def _pieces(self) -> Generator[bytes, None, None]:
        with closing(self._steps(measuring=False)) as steps:
            for path, found in steps:
                if isinstance(found, Source):
                    yield from self._file(path, found)
                else:
                    yield tar.header(found)
        yield tar.END

    def _steps(self, *, measuring: bool) -> Generator[_Step, None, None]:
        for name, path in self._paths.items():
            if measuring and path in self._named_files:
                yield name, self._named_files[path]
                continue
            with Source.open(path, self._guard) as source:
                if source.is_folder:
                    yield from self._tree(name, Folder(path, source.fd), measuring, 1)
                else:
                    yield name, source

    def _tree(self, path: str, folder: Folder, measuring: bool, depth: int) -> Iterator[_Step]:
        if depth >= MAX_DEPTH:
            raise LimitError(f"{printable(folder.path)} is {MAX_DEPTH} folders deep: too deep.")
        with reading(folder.path):
            yield path, _member(path, os.fstat(folder.fd))
            for entry in folder.entries():
                try:
                    yield from self._entry(f"{path}/{entry.name}", folder, entry, measuring, depth)
                except FileNotFoundError:
                    self._warn(f"{printable(folder.path_of(entry.name))} vanished meanwhile.")
                except OSError:
                    with reading(folder.path_of(entry.name)):
                        raise

    def _entry(
        self, path: str, folder: Folder, entry: os.DirEntry[str], measuring: bool, depth: int
    ) -> Iterator[_Step]:
        name = entry.name
        if not measuring and entry.is_file(follow_symlinks=False):
            with Source(folder.path_of(name), folder.open_file(name), self._guard) as source:
                yield path, source
            return
        status = entry.stat(follow_symlinks=False)
        kind = kind_of(status)
        if kind == stat.S_IFREG:
            yield path, _member(path, status, status.st_size)
        elif kind == stat.S_IFDIR:
            with folder.enter(name) as inner:
                self._guard.check_open(inner.fd)
                yield from self._tree(path, inner, measuring, depth + 1)
        elif kind == stat.S_IFLNK:
            self._guard.check_entry(folder.fd, name)
            yield path, _member(path, status, target=folder.read_link(name))
        else:
            self._warn(f"Left out {printable(folder.path_of(name))}, a {describe_kind(status)}.")

    def _file(self, path: str, source: Source) -> Iterator[bytes]:
        self.files += 1
        size = source.status.st_size
        content = self._small(source) if size < CHUNK else None
        size = size if content is None else sum(map(len, content))
        yield tar.header(_member(path, source.status, size))
        left = size
        for chunk in source.chunks(blake3()) if content is None else content:
            left -= len(chunk)
            if left < 0:
                break
            yield chunk
        if left:
            raise _wrong_size(source)
        yield tar.padding(size)
        for warning in source.warnings:
            self._warn(warning)

    def _small(self, source: Source) -> list[bytes]:
        """Read whole first, since the header must state its true size."""
        size = source.status.st_size
        try:
            if len(whole := os.read(source.fd, size + 1)) == size:
                return [whole]
            os.lseek(source.fd, 0, os.SEEK_SET)
        except OSError:
            with reading(source.path):
                raise
        content, size = [], 0
        for chunk in source.chunks(blake3()):
            content.append(chunk)
            if (size := size + len(chunk)) > MAX_MISSTATED:
                raise _wrong_size(source)
        return content

    def _warn(self, warning: str) -> None:
        self._warned += 1
        if len(self._warnings) < MAX_WARNINGS:
            self._warnings.append(warning)


def _wrong_size(source: Source) -> ConsortiumError:
    return ConsortiumError(
        f"{printable(source.path)} shrank while it was read, or misstates its size. "
        "Try again, or copy it alone."
    )


def _member(path: str, status: os.stat_result, size: int = 0, target: str = "") -> tar.Member:
    mode = status.st_mode & 0o777
    return tar.Member(path, kind_of(status), mode, status.st_mtime_ns, size, target)
