"""The folders, sizes and data of one run."""

import functools
import itertools
import os
import random
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil
from blake3 import blake3

from benchmarks.errors import BenchmarkError, expect
from benchmarks.processes import MIB, Background, run
from benchmarks.rows import NEAR

TMPFS = Path("/dev/shm")
SMALL_FILE_BYTES = 4096
FILES_IN_A_FOLDER = 100
FLEET_HOSTS = 20


@dataclass(frozen=True)
class Scale:
    rounds: int
    call_seconds: float
    file_mebibytes: int
    load_mebibytes: int
    far_mebibytes: int
    tree_files: int


FULL = Scale(
    rounds=5,
    call_seconds=2,
    file_mebibytes=512,
    load_mebibytes=4096,
    far_mebibytes=128,
    tree_files=5000,
)
QUICK = Scale(
    rounds=3,
    call_seconds=0.5,
    file_mebibytes=64,
    load_mebibytes=512,
    far_mebibytes=32,
    tree_files=500,
)


def filesystem(path):
    mounts = [m for m in psutil.disk_partitions(all=True) if path.is_relative_to(m.mountpoint)]
    # Of two mounts at one place, the later is the one in use.
    return sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1].fstype


def digest(path):
    if path.is_dir():
        return blake3(
            repr([(p.name, digest(p)) for p in sorted(path.iterdir())]).encode()
        ).hexdigest()
    return blake3().update_mmap(path).hexdigest()


def remove(path):
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()


def _log_line(second, choose):
    bits = choose.getrandbits
    page = choose.choice(("orders", "users", "cart/items", "search", "static/img", "health"))
    return (
        f"10.{bits(2)}.{bits(6)}.{bits(8)} - - [{time.asctime(time.gmtime(second))}] "
        f'"GET /api/{page}/{bits(16)} HTTP/1.1" {choose.choice((200, 200, 200, 304, 404))} '
        f'{bits(14)} "Mozilla/5.0 (X11; Linux x86_64)" request={bits(64):016x} {bits(9)}ms\n'
    )


def log_lines(first_second, choose):
    return "".join(_log_line(first_second + n // 8, choose) for n in range(1000)).encode()


class Source:
    """A file or tree to be copied."""

    def __init__(self, path):
        self.path = path
        self.digest = digest(path)

    @property
    def size(self):
        return self.path.stat().st_size

    def check_and_remove(self, copy):
        if not copy.exists():
            raise BenchmarkError(f"The copy of {self.path.name} did not arrive at {copy}.")
        expect(f"The digest of {copy}", digest(copy), self.digest)
        remove(copy)

    def speed(self, seconds):
        return self.size / MIB / seconds


class Workspace:
    """State on a real disk and bulk data on tmpfs, both removed when `cleanup` closes."""

    def __init__(self, cleanup, cache, scale):
        self.cleanup = cleanup
        self.cache = cache
        self.scale = scale
        self._started = itertools.count(1)
        cache.mkdir(parents=True, exist_ok=True)
        if filesystem(cache) in ("tmpfs", "ramfs"):
            raise BenchmarkError(
                f"{cache} is in memory, where a sync is free. Pass another --cache."
            )
        self.disk = self._temporary(cache, "run-")
        self.memory = self._temporary(TMPFS, "consortium-bench-")
        self.memory.chmod(0o755)  # SSH logs in as another user.

    def _temporary(self, parent, prefix):
        return Path(self.cleanup.enter_context(tempfile.TemporaryDirectory("", prefix, parent)))

    def start(self, name, *command, **options):
        log = self.disk / f"{next(self._started)}-{name}.log"
        return Background(self.cleanup, log, command, **options)

    def environment(self, name, version):
        """The bin folder of a peer's virtual environment, which is kept between runs."""
        folder = self.cache / f"{name}-{version}-{sys.implementation.cache_tag}"
        finished = folder / "finished"
        if not finished.exists():
            print(f"Installing {name} {version} in {folder}", file=sys.stderr)
            run(sys.executable, "-m", "venv", "--clear", folder)
            run(folder / "bin/python", "-m", "pip", "install", f"{name}=={version}")
            finished.touch()
        return folder / "bin"

    def _random_file(self, name, mebibytes):
        path = self.memory / name
        with path.open("wb") as file:
            for _ in range(mebibytes):
                file.write(os.urandom(MIB))
        path.chmod(0o644)
        return Source(path)

    def file_for(self, route):
        return self.file if route.name == NEAR else self._far_file

    @functools.cached_property
    def file(self):
        return self._random_file("file", self.scale.file_mebibytes)

    @functools.cached_property
    def _far_file(self):
        return self._random_file("far-file", self.scale.far_mebibytes)

    @functools.cached_property
    def log(self):
        """Like a web server's, with a random id on each line. Zstandard leaves about a quarter."""
        path, choose = self.memory / "log", random.Random(0)
        with path.open("wb") as file:
            while (at := file.tell()) < self.scale.far_mebibytes * MIB:
                file.write(log_lines(at // 1000, choose))
        path.chmod(0o644)
        return Source(path)

    @functools.cached_property
    def load(self):
        return self._random_file("load", self.scale.load_mebibytes)

    @functools.cached_property
    def tree(self):
        top = self.memory / "tree"
        for number in range(self.scale.tree_files):
            folder = top / str(number // FILES_IN_A_FOLDER)
            folder.mkdir(parents=True, exist_ok=True)
            (folder / str(number)).write_bytes(os.urandom(SMALL_FILE_BYTES))
        return Source(top)
