import pytest
import zstandard

from consortium.errors import ProtocolError
from consortium.support.transfer.chunks import CHUNK, chunk_message, chunk_of
from tests.trees import noise

TEXT = b"a line of a log\n" * 60_000


def test_only_what_shrinks_is_compressed_and_only_if_asked():
    data, payload = chunk_message(TEXT, compress=True)
    assert len(payload) < len(TEXT) / 10
    assert chunk_of(data, payload) == TEXT
    assert chunk_message(TEXT, compress=False) == ({"type": "chunk"}, TEXT)
    assert chunk_message(noise(CHUNK), compress=True) == ({"type": "chunk"}, noise(CHUNK))


@pytest.mark.parametrize(
    "payload",
    [
        zstandard.compress(bytes(CHUNK + 1)),
        zstandard.ZstdCompressor(write_content_size=False).compress(TEXT),
        zstandard.compress(TEXT)[:-3],
        b"junk",
    ],
    ids=["bomb", "unsized", "cut", "junk"],
)
def test_a_bad_compressed_chunk_is_refused(payload):
    with pytest.raises(ProtocolError):
        chunk_of({"encoding": "zstd"}, payload)
