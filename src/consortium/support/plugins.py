"""Loads the owner's Python files and installed entry points: capabilities and handlers alike.

Each folder becomes a package under a private name that is new at every load. So no file shadows
another module, siblings import each other relatively, and a second load reads the files anew.
"""

import itertools
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import FileFinder, ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import NamedTuple

from consortium.errors import NotFoundError, PermissionDeniedError
from consortium.support.display import printable

_PACKAGE_PREFIX = "_consortium_plugins_"
_package_numbers = itertools.count()


@dataclass(frozen=True, slots=True)
class Plugin:
    origin: str
    values: list[object]
    """A file's top-level values, imported ones too; or the one that an entry point names."""


class _Source(NamedTuple):
    origin: str
    package: str
    load: Callable[[], list[object]]
    is_file: bool


def load_plugins(folders: Sequence[Path], entry_point_group: str) -> tuple[list[Plugin], list[str]]:
    """Load the entry points, then each folder's files by name.

    Returns what loaded, and a line `FILE:LINE: ErrorType: message` for each that did not.
    """
    unique_folders = dict.fromkeys(folder.resolve() for folder in folders)
    files = [source for folder in unique_folders for source in _folder_sources(folder)]
    plugins, problems = [], []
    with _without_current_directory():
        for source in [*_entry_point_sources(entry_point_group), *files]:
            try:
                plugins.append(Plugin(source.origin, source.load()))
            except (Exception, SystemExit) as error:  # One broken plugin stops no other.
                problems.append(printable(_describe(error, source)))
    return plugins, problems


@contextmanager
def _without_current_directory() -> Iterator[None]:
    """Take out the entry that `python -m` and `python -c` put first on the import path."""
    removed = []
    with suppress(OSError):
        if not sys.flags.safe_path and Path(sys.path[0]).samefile("."):
            removed.append(sys.path.pop(0))
    try:
        yield
    finally:
        sys.path[:0] = removed


def _entry_point_sources(group: str) -> list[_Source]:
    # Imported late: it brings in the email and zipfile packages.
    from importlib.metadata import EntryPoint, entry_points

    def load(point: EntryPoint) -> list[object]:
        return [point.load()]

    return [
        _Source(
            origin=f"entry point {point.name} = {point.value}",
            package=point.value.partition(":")[0].partition(".")[0].strip(),
            load=partial(load, point),
            is_file=False,
        )
        for point in sorted(entry_points(group=group), key=lambda point: point.name)
    ]


def _folder_sources(folder: Path) -> list[_Source]:
    try:
        paths = sorted(filter(_is_plugin_file, folder.iterdir()))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"cannot load from {printable(str(folder))}: no such folder") from None
    except PermissionError:
        raise PermissionDeniedError(
            f"cannot load from {printable(str(folder))}: permission denied"
        ) from None
    if _SiblingFinder not in sys.meta_path:
        sys.meta_path.insert(0, _SiblingFinder)
    package = ModuleType(f"{_PACKAGE_PREFIX}{next(_package_numbers)}")
    package.__path__ = [str(folder)]
    sys.modules[package.__name__] = package
    return [
        _Source(str(path), package.__name__, partial(_load_file, package, path), is_file=True)
        for path in paths
    ]


def _is_plugin_file(path: Path) -> bool:
    name = path.name.lower()
    if not name.endswith(".py") or name.startswith(("_", ".", "test_")) or name == "conftest.py":
        return False
    # A dangling link counts, so that it is reported.
    return path.is_file() or not path.exists()


def _load_file(package: ModuleType, path: Path) -> list[object]:
    # A dot in a module's name would mean a subpackage.
    name = f"{package.__name__}.{path.stem.replace('.', '/')}"
    module = sys.modules.get(name)  # A sibling may have imported it.
    if module is None:
        loader = _UncachedLoader(name, str(path))
        spec = spec_from_file_location(name, path, loader=loader)
        assert spec is not None
        module = sys.modules[name] = module_from_spec(spec)
        try:
            loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return [value for key, value in vars(module).items() if not key.startswith("__")]


class _UncachedLoader(SourceFileLoader):
    """Neither reads nor writes bytecode, which misses an edit of the same size and second."""

    def get_code(self, fullname: str | None) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec", dont_inherit=True)


class _SiblingFinder:
    """Gives the uncached loader to what a plugin imports relatively, at load time or later."""

    @staticmethod
    def find_spec(
        fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not path or not fullname.startswith(_PACKAGE_PREFIX):
            return None
        return FileFinder(path[0], (_UncachedLoader, [".py"])).find_spec(fullname)


def _describe(error: BaseException, source: _Source) -> str:
    """Blame the innermost line of the user's own code, not the library that it called."""
    file, line = source.origin, 1 if source.is_file else None
    for frame, number in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] == source.package:
            file, line = frame.f_code.co_filename, number
    message = str(error)
    if isinstance(error, SyntaxError) and error.filename and not error.filename.startswith("<"):
        file, line, message = error.filename, error.lineno or 1, error.msg
    place = file if line is None else f"{file}:{line}"
    context = "" if file == source.origin else f" (while loading {source.origin})"
    return f"{place}: {type(error).__name__}: {message}{context}"
