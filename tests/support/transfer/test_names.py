import os
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from consortium.errors import InvalidRequestError
from consortium.support.transfer.names import copy_name, host_path, quote_path, unquote_path


@settings(derandomize=True, database=None)
@given(st.binary().filter(lambda name: b"\0" not in name))
@example(b"$'\\x41'")
@example(b"it's \\ \xff\n")
def test_any_name_survives_as_valid_text(name):
    text = quote_path(os.fsdecode(name))
    assert os.fsencode(unquote_path(text.encode().decode())) == name


@pytest.mark.parametrize("path", ["/a%FF", r"C:\xff\new", "a'b", "/café", "/$'x'"])
def test_an_ordinary_path_needs_no_escape(path):
    assert quote_path(path) == unquote_path(path) == path


def test_the_escape_is_the_shell_s():
    assert quote_path("/caf\udce9") == r"$'/caf\xe9'"


@pytest.mark.parametrize("text", [r"$'\n'", "$'a\\'", r"$'\x00'", "a\0"])
def test_a_bad_path_is_refused(text):
    with pytest.raises(InvalidRequestError):
        unquote_path(text)


def test_a_relative_path_starts_at_home():
    home = Path.home()
    assert [host_path(path) for path in ("a/", "~/a", "/b/.")] == [
        f"{home}/a/",
        f"{home}/a",
        "/b/.",
    ]


@pytest.mark.parametrize(
    ("path", "name"), [("/a/b", "b"), ("a/b//", "b"), ("/", "."), ("a/.", "."), ("a/..", ".")]
)
def test_the_name_of_a_copy(path, name):
    assert copy_name(path) == name
