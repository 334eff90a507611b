from datetime import UTC, datetime

import msgspec
import pytest

from consortium.protocol.data import MASK, DataError, clean_text, decode_data, encode_data, mask
from consortium.protocol.limits import MAX_DATA, MAX_DEPTH


def nested(levels):
    data = {}
    for _ in range(levels - 1):
        data = {"a": data}
    return data


@pytest.mark.parametrize(
    "data", [{}, {"a": [None, True, -(2**63), 2**64 - 1, 0.1, "é\0", b"\xff"]}, nested(MAX_DEPTH)]
)
def test_data_comes_back_the_same(data):
    assert decode_data(encode_data(data)) == data


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        (nested(MAX_DEPTH + 1), "deeper than 64"),
        ({"a": bytes(MAX_DATA)}, "too large"),
        ({"a": {1: 2}}, "keys must be text"),
        ({"a": float("nan")}, "cannot hold nan"),
        ({"a": datetime.now(UTC)}, "cannot hold a datetime"),
        ({"a": msgspec.msgpack.Ext(1, b"")}, "cannot hold a Ext"),
        ([1], "dict|malformed"),
    ],
)
def test_both_directions_refuse(data, complaint):
    with pytest.raises(DataError, match=complaint):
        encode_data(data)
    with pytest.raises(DataError, match=complaint):
        decode_data(msgspec.msgpack.encode(data))


@pytest.mark.parametrize(("value", "complaint"), [("\udcff", "Unicode"), (2**64, "64 bits")])
def test_what_cannot_be_encoded_is_named(value, complaint):
    with pytest.raises(DataError, match=complaint):
        encode_data({"a": value})


def test_nesting_past_the_interpreters_limit_is_refused():
    with pytest.raises(DataError, match="deeper than"):
        decode_data(b"\x81\xa1a" + b"\x91" * 1_000_000 + b"\xc0")


def test_text_that_is_not_unicode_is_escaped():
    assert clean_text("é\udcff") == "é\\udcff"


def test_a_secret_is_masked_wherever_it_stands():
    masked = mask({"x1234": ["a1234", b"1234", 1234, 12345]}, ["1234"])
    assert masked == {f"x{MASK}": [f"a{MASK}", MASK.encode(), MASK, 12345]}
