import errno
import os
import subprocess
import sys

import pytest
from blake3 import blake3

from consortium.errors import ConsortiumError, LimitError
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.landing import Landing
from consortium.support.transfer.packing import Packer
from consortium.support.transfer.verifying import Verified
from tests.trees import contents, file, folder, link, make_tree, names, snapshot, tar_of

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")


@pytest.fixture
def home(tmp_path):
    (home := tmp_path / "home").mkdir()
    return home


def land(destination, *members):
    with Landing(str(destination), Unguarded()) as landing:
        landing.add_archive(iter([tar_of(*members)]))
        return landing.commit()


def land_file(destination, content=(b"new",), mode=None, name="name", owner=None):
    with Landing(str(destination), Unguarded(), owner) as landing:
        landing.add_file(name, content, mode, None)
        return landing.commit()


@pytest.mark.parametrize(
    ("source", "destination", "lands_as"),
    [("", "", "/tree"), ("/", "/new", "/new"), ("", "/new/", "/new"), ("/.", "/new", "/new")],
)
def test_a_tree_lands_as_with_scp(tmp_path, home, source, destination, lands_as):
    tree = make_tree(tmp_path / "tree")
    with Landing(f"{home}{destination}", Unguarded()) as landing:
        landing.add_archive(
            Packer([f"{tree}{source}"], Unguarded(), recursive=True).chunks(blake3())
        )
        assert landing.commit() == f"{home}{lands_as}"
    assert contents(home) == {lands_as[1:]: snapshot(tree)}


def test_a_tree_merges_and_the_folders_that_were_there_keep_their_modes(home):
    land(home, folder("t", 0o750), file("t/kept"), file("t/sub/old", b"1"))
    land(home, folder(".", 0o777), folder("./t", 0o777), file("./t/sub/old", b"2"), file("./new"))
    assert (names(home), names(home / "t")) == (["new", "t"], ["kept", "sub"])
    assert (home / "t/sub/old").read_bytes() == b"2"
    assert (home / "t").stat().st_mode & 0o777 == 0o750


def test_an_archive_sets_no_special_mode_bits(home):
    land(home, folder("t", 0o3755), file("t/f", mode=0o6755))
    assert [path.stat().st_mode & 0o7777 for path in (home / "t", home / "t/f")] == [0o755] * 2


HOSTILE = {
    "parent": lambda out: [file("../out/x")],
    "inner parent": lambda out: [file("t/../../../out/x")],
    "absolute": lambda out: [file(f"{out}/x")],
    "empty": lambda out: [file("")],
    "dot": lambda out: [link(".", out), file("./x")],
    "through its own link": lambda out: [link("t/l", out), file("t/l/x")],
    "deep through its own link": lambda out: [link("t/l", out.parent), file("t/l/out/x")],
    "folder over its own link": lambda out: [link("t/l", out), folder("t/l", 0o777)],
    "file over its own link": lambda out: [link("t/l", out / "x"), file("t/l")],
    "through a link that was there": lambda out: [file("t/door/x")],
    "NUL in a name": lambda out: [file("t/a", pax_headers={"path": "t/a\0b"})],
    "NUL in a target": lambda out: [link("t/l", "a\0" + "b" * 200)],
    "too deep": lambda out: [file("t/" * 200 + "x")],
    "file over a link that was there": lambda out: [file("t/door")],
    "file over a folder": lambda out: [file("t/sub")],
    "folder over a file": lambda out: [folder("t/old")],
}


@pytest.mark.parametrize("case", HOSTILE)
def test_a_bad_member_changes_nothing(tmp_path, home, case):
    (out := tmp_path / "out").mkdir()
    land(home, file("t/old"), folder("t/sub"), link("t/door", out))
    before = contents(home), snapshot(out)
    with pytest.raises(ConsortiumError):
        land(home, file("t/innocent"), *HOSTILE[case](out))
    assert (contents(home), snapshot(out)) == before


def test_several_things_need_a_folder(home):
    with pytest.raises(ConsortiumError, match="not a folder"):
        land(home / "missing", file("a"), file("b"))
    with pytest.raises(ConsortiumError, match="not a folder"):
        land_file(f"{home}/missing/")
    with pytest.raises(ConsortiumError, match="No such file"):
        land_file(home / "missing/file")
    assert names(home) == []


@pytest.mark.parametrize("name", ["", ".", "..", "../x", "/x"])
def test_a_file_s_name_never_picks_a_path(tmp_path, home, name):
    with pytest.raises(ConsortiumError, match="cannot name a file"):
        land_file(home, name=name)
    assert (names(tmp_path), names(home)) == (["home"], [])


def test_a_file_replaces_neither_a_link_nor_a_special_file(home):
    (home / "aim").write_bytes(b"old")
    (home / "link").symlink_to("aim")
    os.mkfifo(home / "pipe")
    with pytest.raises(ConsortiumError, match="is a link"):
        land_file(home / "link")
    assert ((home / "link").is_symlink(), (home / "aim").read_bytes()) == (True, b"old")
    land(home, link("link", "other"))
    assert (home / "link").readlink().name == "other"
    with pytest.raises(ConsortiumError, match="is a FIFO"):
        land_file(home / "pipe")


@as_root
def test_a_file_that_is_replaced_keeps_its_owner_unless_one_is_given(home):
    land_file(home / "f", mode=0o640, owner=(12, 34))
    land_file(home / "f")
    assert (home / "f").stat().st_mode & 0o777 == 0o640
    land(home, file("f"))
    assert ((home / "f").stat().st_uid, (home / "f").stat().st_gid) == (12, 34)
    land_file(home / "f", mode=0o4755, owner=(56, 78))
    assert ((home / "f").stat().st_uid, (home / "f").stat().st_mode & 0o7777) == (56, 0o4755)


@pytest.mark.parametrize(("last", "reason"), [(["0" * 64], "differs"), ([], "incomplete")])
def test_a_wrong_or_missing_digest_leaves_the_old_file(home, last, reason):
    land_file(home / "f", [b"old"])
    before = contents(home)
    with pytest.raises(ConsortiumError, match=reason):
        land_file(home / "f", Verified(iter([b"new", *last])))
    assert contents(home) == before


def test_a_full_disk_leaves_the_old_file(home, monkeypatch):
    def full(fd):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    land_file(home / "f", [b"old"])
    before = contents(home)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(LimitError, match="No space left"):
        land_file(home / "f")
    assert contents(home) == before


def test_another_user_s_file_in_a_sticky_folder_stops_a_merge_before_it_starts(home, monkeypatch):
    land(home, file("t/theirs", b"old"))
    (home / "t").chmod(0o1777)
    before = snapshot(home / "t")
    monkeypatch.setattr(os, "geteuid", lambda: 54321)
    with pytest.raises(ConsortiumError, match="theirs is another user's"):
        land(home, file("t/new"), file("t/theirs"))
    assert (snapshot(home / "t"), names(home)) == (before, ["t"])


UNPRIVILEGED = """
import ctypes, os, sys
from consortium.errors import ConsortiumError
from consortium.support.transfer.guard import Unguarded
from consortium.support.transfer.landing import Landing
if os.geteuid() == 0:
    os.setuid(54321)
try:
    with Landing(".", Unguarded()) as landing:
        landing.add_archive(iter([sys.stdin.buffer.read()]))
        landing.commit()
except ConsortiumError as error:
    print(error)
"""


def land_unprivileged(home, *members):
    """Returns the error, if there is one."""
    command = [sys.executable, "-c", UNPRIVILEGED]
    return subprocess.check_output(command, input=tar_of(*members), cwd=home).decode()


def test_a_read_only_tree_can_be_copied_again(home):
    home.chmod(0o777)
    sealed = [folder("t", 0o555), folder("t/sub", 0o555)]
    assert land_unprivileged(home, *sealed, file("t/sub/f", b"1")) == ""
    assert land_unprivileged(home, *sealed, file("t/sub/f", b"2"), folder("t/new", 0o555)) == ""
    assert (home / "t/sub/f").read_bytes() == b"2"
    assert {(home / name).stat().st_mode & 0o777 for name in ("t", "t/sub", "t/new")} == {0o555}
    assert "t is not writable" in land_unprivileged(home, folder("t"), file("t/other"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs O_PATH")
def test_a_drop_box(home):
    home.chmod(0o1333)
    assert land_unprivileged(home, file("f"), file("t/g")) == ""
    home.chmod(0o700)
    assert (names(home), names(home / "t")) == (["f", "t"], ["g"])
