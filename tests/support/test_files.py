import errno
import os
import subprocess
import sys

import pytest

from consortium.errors import ConflictError, ConsortiumError, LimitError
from consortium.support.files import lock_folder, make_private_folder, write_private

# Its child outlives it, until the test closes their shared input.
HOLDER = """
import pathlib, subprocess, sys
from consortium.support.files import lock_folder
with lock_folder(pathlib.Path(sys.argv[1]), "server"):
    child = subprocess.Popen(["cat"], close_fds=False)
    print("held", flush=True)
    child.wait()
"""


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "key"
    write_private(path, b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LimitError, match="key: No space"):
        write_private(path, b"new")
    assert list(tmp_path.iterdir()) == [path]
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"old", 0o600)


def test_a_folder_is_made_private_unless_it_is_in_use(tmp_path):
    tmp_path.chmod(0o755)
    (tmp_path / "empty").mkdir(0o755)
    for name, mode in (("a/b", 0o700), ("empty", 0o700), (".", 0o755)):
        make_private_folder(tmp_path / name)
        assert (tmp_path / name).stat().st_mode & 0o777 == mode


def test_a_file_is_no_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(ConsortiumError, match="as a folder"):
        make_private_folder(tmp_path / "file")


def test_a_lock_dies_with_its_holder_though_a_child_lives(tmp_path):
    command = [sys.executable, "-c", HOLDER, tmp_path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"held\n"
        with pytest.raises(ConflictError, match=str(tmp_path)), lock_folder(tmp_path, "server"):
            pass
        holder.kill()
        holder.wait()
        with lock_folder(tmp_path, "server"):
            pass
