"""An audit record as an RFC 5424 message."""

import re

import msgspec

_LOG_AUDIT = 13
_WARNING, _NOTICE = 4, 5
_REFUSALS = (".denied", ".denied_too_often", ".denied_unrecorded", ".failed", ".refused")
_UTF8_MARK = "\ufeff"


class _Record(msgspec.Struct):
    time: str
    action: str


def syslog_line(line: str, host: str) -> str:
    """The message is the record's own line, so a collector holds all that `audit verify` needs."""
    record = msgspec.json.decode(line, type=_Record)
    priority = _LOG_AUDIT * 8 + (_WARNING if record.action.endswith(_REFUSALS) else _NOTICE)
    header = f"<{priority}>1 {record.time} {_field(host, 255)} consortium -"
    mark = "" if line.isascii() else _UTF8_MARK
    return f"{header} {_field(record.action, 32)} - {mark}{line}"


def _field(text: str, most: int) -> str:
    return re.sub(r"[^!-~]", "_", text)[:most] or "-"
