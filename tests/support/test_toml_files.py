import msgspec
import pytest

from consortium.errors import InvalidRequestError, NotFoundError
from consortium.support.toml_files import MAX_FILE_BYTES, read_toml, write_toml


class Peer(msgspec.Struct, forbid_unknown_fields=True):
    port: int | None = None


class Profile(msgspec.Struct, forbid_unknown_fields=True):
    url: str
    peers: list[Peer] | None = None


def test_a_struct_round_trips(tmp_path):
    profile = Profile("a\r\nb", [Peer(), Peer(1)])
    write_toml(tmp_path / "p.toml", profile)
    assert read_toml(tmp_path / "p.toml", Profile) == profile


def test_a_file_from_windows_reads_the_same(tmp_path):
    (tmp_path / "p.toml").write_bytes(b"\xef\xbb\xbf\r\nurl = 'u'\r\n")
    assert read_toml(tmp_path / "p.toml", Profile) == Profile("u")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"URL = 'u'", "unknown key 'URL'. Did you mean 'url'?"),
        (b"zzz = 1", "The keys are: url, peers."),
        (b"url = 'u'\n[[peers]]\nprot = 1", "at peers[0]: unknown key 'prot'. Did you mean 'port'"),
        (b"", "'url' is missing"),
        (b"url = 1", "at url: Expected quoted text, got int"),
        (b"\nurl = u\n", "line 2"),
        (b"\nurl = '\xe9'", "line 2 is not UTF-8"),
        pytest.param(b"url = " + b"[" * 5000, "nested too deeply", id="deep"),
        pytest.param(b"#" * (MAX_FILE_BYTES + 1), "larger than", id="large"),
    ],
)
def test_a_fault_is_named(tmp_path, content, words):
    (tmp_path / "p.toml").write_bytes(content)
    with pytest.raises(InvalidRequestError, match=r"p\.toml") as caught:
        read_toml(tmp_path / "p.toml", Profile)
    assert words in str(caught.value)


def test_a_missing_file_is_not_found(tmp_path):
    with pytest.raises(NotFoundError):
        read_toml(tmp_path / "p.toml", Profile)
