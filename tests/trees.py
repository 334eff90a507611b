"""Files and trees for the tests of transfers."""

import io
import os
import random
import stat
import tarfile

MIB = 1024 * 1024
THEN = 1_500_000_000
ODD_NAMES = [
    "bad\udcff",
    "a:b",
    "new\nline",
    "-rf",
    "café",
    "back\\slash",
    "$'x'",
    "a[1]*",
    "n" * 200,
]


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def make_tree(root):
    """One of each thing that a copy must keep."""
    (root / "empty").mkdir(parents=True)
    (root / "sealed" / "inner").mkdir(parents=True)
    (root / "sealed" / "inner" / "large").write_bytes(noise(2 * MIB + 5))
    (root / "nothing").touch(0o600)
    (root / "run.sh").write_text("echo hi\n" * 1000)
    (root / "run.sh").chmod(0o751)
    for name in ODD_NAMES:
        (root / name).write_bytes(os.fsencode(name))
    (root / "loop").symlink_to("loop")
    (root / "up").symlink_to("..")
    (root / "far").symlink_to("/" + "x\udcfe" * 100)
    (root / "sealed").chmod(0o555)
    for age, path in enumerate([root, *root.rglob("*")]):
        os.utime(path, (THEN + age, THEN + age), follow_symlinks=False)
    return root


def snapshot(path):
    """Kinds, modes, times in seconds and content, to compare with another."""
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        content = contents(path)
    else:
        content = str(path.readlink()) if path.is_symlink() else path.read_bytes()
    return oct(status.st_mode), int(status.st_mtime), content


def contents(folder):
    return {entry.name: snapshot(entry) for entry in folder.iterdir()}


def names(folder):
    return sorted(entry.name for entry in folder.iterdir())


def tar_of(*members, format=tarfile.PAX_FORMAT):
    """By the standard library. A member is a name, its bytes, and any attributes of TarInfo."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=format) as archive:
        for name, content, attributes in members:
            info = tarfile.TarInfo(name)
            for key, value in {"size": len(content), **attributes}.items():
                setattr(info, key, value)
            archive.addfile(info, io.BytesIO(content))
    return packed.getvalue()


def file(name, content=b"x", **attributes):
    return name, content, attributes


def folder(name, mode=0o755):
    return name, b"", {"type": tarfile.DIRTYPE, "mode": mode}


def link(name, target, kind=tarfile.SYMTYPE):
    return name, b"", {"type": kind, "linkname": str(target)}
