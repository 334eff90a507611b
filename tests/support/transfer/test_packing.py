import os
import subprocess
from pathlib import Path

import pytest
from blake3 import blake3

from consortium.errors import ConsortiumError
from consortium.support.transfer.chunks import CHUNK, MAX_WARNINGS
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.names import MAX_DEPTH
from consortium.support.transfer.packing import Packer
from tests.trees import make_tree, noise, snapshot


def packer(*paths, recursive=True):
    return Packer([str(path) for path in paths], Unguarded(), recursive=recursive)


def untar(packing, into):
    chunks = list(packing.chunks(blake3()))
    assert max(map(len, chunks)) <= CHUNK
    into.mkdir()
    subprocess.run(["tar", "-xpf", "-", "-C", into], input=b"".join(chunks), check=True)
    return sum(map(len, chunks))


def test_the_system_s_tar_unpacks_the_same_tree(tmp_path):
    tree = make_tree(tmp_path / "tree")
    size = untar(packer(tree, "/proc/version"), tmp_path / "out")
    assert snapshot(tmp_path / "out/tree") == snapshot(tree)
    assert (tmp_path / "out/version").read_bytes() == Path("/proc/version").read_bytes()
    assert packer(tree).measure() == pytest.approx(size, rel=0.01)


def test_special_files_are_reported_up_to_a_limit(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    for number in range(MAX_WARNINGS + 2):
        os.mkfifo(tree / str(number))
    packing = packer(tree)
    packing.measure()
    untar(packing, tmp_path / "out")
    assert packing.warnings[0].endswith(", a FIFO.")
    assert packing.warnings[MAX_WARNINGS:] == ["There were 2 more such warnings."]


def test_a_member_that_shrinks_is_never_padded(tmp_path):
    (tmp_path / "file").write_bytes(noise(4 * CHUNK))
    with pytest.raises(ConsortiumError, match="shrank"):
        for _ in packer(tmp_path).chunks(blake3()):
            os.truncate(tmp_path / "file", 3 * CHUNK)


def test_a_member_that_vanishes_is_reported(tmp_path):
    files = [tmp_path / "a", tmp_path / "b"]
    for path in files:
        path.write_bytes(noise(2 * CHUNK))
    packing = packer(tmp_path)
    for _ in packing.chunks(blake3()):
        for path in files:
            path.unlink(missing_ok=True)
    assert packing.files == 1
    assert "vanished" in packing.warnings[-1]


def test_what_cannot_be_packed(tmp_path):
    tmp_path.joinpath(*"d" * MAX_DEPTH).mkdir(parents=True)
    with pytest.raises(ConsortiumError, match="cp -r"):
        packer(tmp_path, recursive=False)
    with pytest.raises(ConsortiumError, match="under one name"):
        packer(tmp_path / "d", tmp_path / "d/d")
    with pytest.raises(ConsortiumError, match="too deep"):
        list(packer(tmp_path).chunks(blake3()))
