import unicodedata

import pytest

from consortium.support.display import format_size, printable


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("é 日本 C:\\dir\u00a0", "é 日本 C:\\dir\u00a0"),
        ("\x1b[2J\x00\x7f", r"\x1b[2J\x00\x7f"),
        ("a\r\n\tb", r"a\r\n\tb"),
        ("\x9b\u202e\ud800", r"\u009b\u202e\ud800"),
        ("name\udcff", r"name\xff"),
        (b"a\xff\x84b\xc3\xa9\x1b", r"a\xff\x84bé\x1b"),
    ],
    ids=ascii,
)
def test_printable(text, shown):
    assert printable(text) == shown


def test_layout_can_be_kept_but_no_line_is_overwritten():
    assert printable("a\tb\r\nc\rd\n", keep_newlines=True) == "a\tb\nc\\rd\n"


def test_no_control_character_survives():
    shown = set(printable("".join(map(chr, range(0x10000)))))
    assert not {"Cc", "Cs", "Zl", "Zp"} & set(map(unicodedata.category, shown))
    overrides = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}
    assert not overrides & set(map(unicodedata.bidirectional, shown))


@pytest.mark.parametrize(
    ("size", "text"),
    [(0, "0 B"), (1023, "1023 B"), (1536, "1.5 KiB"), (2**20 - 1, "1.0 MiB"), (2**63, "8.0 EiB")],
)
def test_format_size(size, text):
    assert format_size(size) == text
