"""Text and numbers made fit for a terminal or a log line."""

import re

MAX_TABLE_COLUMNS = 16

# C0 but for tab and newline, DEL, C1, bidi controls, Unicode's line separators, and surrogates.
_CONTROLS = r"\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff"
_UNSAFE_IN_TEXT = re.compile(f"[{_CONTROLS}]")
_UNSAFE_IN_LINE = re.compile(rf"[{_CONTROLS}\t\n]")
_SHORT_ESCAPES = {"\t": r"\t", "\n": r"\n", "\r": r"\r"}


def printable(text: str | bytes, *, keep_newlines: bool = False) -> str:
    """`text` with whatever could steer a terminal or forge a log line written as an escape.

    `keep_newlines` keeps the layout: newlines and tabs stay, and CRLF becomes a newline.
    Backslashes stay as they are, so the result is for reading, not for decoding.
    """
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    if keep_newlines:
        return _UNSAFE_IN_TEXT.sub(_escape, text.replace("\r\n", "\n"))
    return _UNSAFE_IN_LINE.sub(_escape, text)


def _escape(match: re.Match[str]) -> str:
    code = ord(match[0])
    # Python holds an undecodable byte of a file's name as a surrogate: show that byte.
    if code < 0x80 or 0xDC80 <= code <= 0xDCFF:
        return _SHORT_ESCAPES.get(match[0]) or f"\\x{code & 0xFF:02x}"
    return f"\\u{code:04x}"


def format_size(n: float) -> str:
    """A number of bytes in binary units: `512 B`, `1.5 KiB`, `40.0 MiB`."""
    if round(n) < 1024:
        return f"{round(n)} B"
    for unit in ("KiB", "MiB", "GiB", "TiB", "PiB"):
        n /= 1024
        if round(n, 1) < 1024:
            return f"{n:.1f} {unit}"
    return f"{n / 1024:.1f} EiB"


def inline(value: object) -> str:
    """A value from a task's data on one line. Its text is still to be made printable."""
    match value:
        case bytes():
            return printable(value)
        case None:
            return "null"
        case bool():
            return str(value).lower()
        case list():
            return f"[{', '.join(map(inline, value))}]"
        case dict():
            return f"{{{', '.join(f'{name}: {inline(item)}' for name, item in value.items())}}}"
    return str(value)


def table_columns(value: object) -> list[str]:
    """The columns of a value that reads best as a table, which is a list of dicts; or none."""
    if not (isinstance(value, list) and all(isinstance(item, dict) for item in value)):
        return []
    columns = list(dict.fromkeys(name for item in value for name in item))
    return columns if len(columns) <= MAX_TABLE_COLUMNS else []
