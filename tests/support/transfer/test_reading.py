import os
from pathlib import Path

import pytest
from blake3 import blake3

from consortium.errors import ConsortiumError
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.reading import Source
from tests.trees import MIB, THEN, noise

OLD, NEW = noise(3 * MIB), noise(4 * MIB, seed=1)


@pytest.fixture
def path(tmp_path):
    (path := tmp_path / "file").write_bytes(OLD)
    os.utime(path, (THEN, THEN))
    return path


def read(path, after_each=lambda: None):
    digest, content = blake3(), b""
    with Source.open(str(path), Unguarded()) as source:
        for chunk in source.chunks(digest):
            content += chunk
            after_each()
    assert digest.digest() == blake3(content).digest()
    return content, source.changed


def test_a_file_at_rest(path):
    assert read(path) == (OLD, False)


@pytest.mark.parametrize("name", ["/proc/version", "/sys/devices/system/cpu/online"])
def test_a_stated_size_is_only_a_hint(name):
    assert read(name) == (Path(name).read_bytes(), False)


def test_a_log_that_outgrows_the_reader_still_ends(path):
    with path.open("ab", buffering=0) as log:
        assert read(path, lambda: log.write(NEW)) == (OLD, True)


@pytest.mark.parametrize(("size", "read_size"), [(2 * MIB + 1, 2 * MIB + 1), (5, MIB)])
def test_a_file_that_shrinks_gives_what_was_read(path, size, read_size):
    assert read(path, lambda: os.truncate(path, size)) == (OLD[:read_size], True)


@pytest.mark.parametrize("size", [2 * MIB, 3 * MIB, 4 * MIB])
def test_two_versions_are_never_spliced(path, size):
    with pytest.raises(ConsortiumError, match="rewritten"):
        read(path, lambda: path.write_bytes(NEW[:size]))


def test_a_file_that_is_replaced_is_read_whole(path):
    def replace():
        path.with_name("new").write_bytes(NEW)
        path.with_name("new").replace(path)

    assert read(path, replace)[0] == OLD


def test_a_fifo_is_refused_without_waiting(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ConsortiumError, match="is a FIFO"):
        read(tmp_path / "pipe")
