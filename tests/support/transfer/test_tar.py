import io
import random
import stat
import tarfile
from contextlib import suppress

import pytest

from consortium.errors import ConsortiumError
from consortium.support.transfer import tar
from tests.trees import file, folder, link, tar_of

LONG = "d" * 90 + "/" + "é\udcff" * 20


def read(packed, step=700):
    chunks = (packed[at : at + step] for at in range(0, len(packed), step))
    return [(member, b"".join(content)) for member, content in tar.Reader(chunks).members()]


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_reads_what_tarfile_writes(format):
    members = folder("a"), file(LONG, b"y" * 1025, mode=0o640, mtime=7.5), link("l", "a")
    assert read(tar_of(*members, format=format)) == [
        (tar.Member("a/", stat.S_IFDIR, 0o755, 0), b""),
        (tar.Member(LONG, stat.S_IFREG, 0o640, 7 * tar.SECOND, 1025), b"y" * 1025),
        (tar.Member("l", stat.S_IFLNK, 0o644, 0, 0, "a"), b""),
    ]


@pytest.mark.parametrize("length", [1, 100, 101, *range(987, 993)])
@pytest.mark.parametrize(("size", "seconds"), [(0, 5), (9 * 2**30, -5), (1, 2**34)])
def test_tarfile_and_the_reader_agree_with_our_headers(length, size, seconds):
    member = tar.Member("p" * length, stat.S_IFREG, 0o600, seconds * tar.SECOND, size, "t" * length)
    packed = tar.header(member)
    info = tarfile.open(fileobj=io.BytesIO(packed)).firstmember  # noqa: SIM115
    assert (info.name, info.size, info.mtime) == (member.path, size, seconds)
    assert info.linkname == member.target
    assert next(tar.Reader(iter([packed])).members())[0] == member


@pytest.mark.parametrize(
    ("packed", "reason"),
    [
        (b"", "cut short"),
        (tar_of(file("a", bytes(600)))[:1100], "cut short"),
        (b"not a tar" * 100, "damaged"),
        (tar_of(file("a" * 70_000)), "damaged"),
        (tar_of(file("a", pax_headers={"size": "-1"})), "damaged"),
        (tar_of(file("a", pax_headers={"mtime": "nan"})), "damaged"),
        (tar_of(file("a", pax_headers={"GNU.sparse.major": "1"})), "not a plain file"),
        (tar_of(link("a", "/etc/passwd", tarfile.LNKTYPE)), "not a plain file"),
        (tar_of(file("a", b"", type=tarfile.CHRTYPE)), "not a plain file"),
    ],
    ids=range(9),
)
def test_a_bad_archive_is_refused(packed, reason):
    with pytest.raises(ConsortiumError, match=reason):
        read(packed)


def test_damage_raises_nothing_but_our_own_error():
    good, dice = tar_of(file(LONG, mtime=1.5), link("l", LONG))[:5120], random.Random(1)
    for _ in range(2000):
        bad = bytearray(good)
        bad[dice.randrange(2700)] = dice.randrange(256)
        with suppress(ConsortiumError):
            assert len(read(bytes(bad))) == 2


def test_the_checksum_of_the_heaviest_block_does_not_wrap():
    assert tar._sum(b"\xff" * tar.BLOCK) == 255 * tar.BLOCK
