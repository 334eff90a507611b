import pytest

from consortium.errors import InvalidRequestError
from consortium.support.addresses import parse_address


@pytest.mark.parametrize(
    ("text", "host", "port"),
    [("a.test:1", "a.test", 1), ("0.0.0.0:0", "0.0.0.0", 0), ("[::1]:65535", "::1", 65535)],
)
def test_an_address_round_trips(text, host, port):
    assert parse_address(text) == (host, port)
    assert str(parse_address(text)) == text


@pytest.mark.parametrize(
    "text",
    ["", "a", ":1", "a:", "::1:80", "[a]:1", "a:65536", "a:-1", "a..b:1", "a\nb:1", "https://a:1"],
)
def test_a_bad_address_is_quoted_back(text):
    with pytest.raises(InvalidRequestError) as caught:
        parse_address(text)
    assert repr(text) in str(caught.value)
