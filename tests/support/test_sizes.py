import pytest

from consortium.errors import InvalidRequestError
from consortium.support.sizes import parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("0", 0), ("512 B", 512), ("10 GiB", 10 << 30), (" 1.5kib ", 1536), ("2MB", 2_000_000)],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "GiB", "-1 MB", "1,5 GB", "10G", "1e3", "5 iB", "9" * 99])
def test_what_is_no_size(text):
    with pytest.raises(InvalidRequestError, match="is not a size"):
        parse_size(text)
