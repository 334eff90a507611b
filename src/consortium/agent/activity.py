"""The host's own record of what it was asked to do, one JSON object a line.

It serves the host's owner and is written without a sync. The server's audit log is the durable one.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from io import FileIO
from pathlib import Path
from typing import Any

import msgspec

from consortium.support.files import explained

MAX_FILE_BYTES = 4 * 1024 * 1024
KEPT_FILES = 4
MAX_BUFFER_BYTES = 256 * 1024
MAX_ARGUMENTS = 32
# For each argument by itself, so that a long one cannot crowd another out of the record.
MAX_VALUE_CHARACTERS = 4096
MAX_DEPTH = 6

_ITEM_CHARACTERS = 8


class Entry(msgspec.Struct, omit_defaults=True):
    time: datetime
    event: str
    task_id: str
    handler: str
    user: str
    arguments: dict[str, Any] | None = None
    message: str = ""


class ActivityLog:
    """For use from one thread. A failed write never raises; a later entry counts what it lost."""

    def __init__(self, folder: Path) -> None:
        self._paths = _paths(folder)
        self._encoder = msgspec.json.Encoder()
        self._buffer = bytearray()
        self._file: FileIO | None = None
        self._lost = 0

    def record(
        self,
        event: str,
        *,
        task_id: str,
        handler: str,
        user: str,
        arguments: Mapping[str, Any] | None = None,
        message: str = "",
    ) -> None:
        entry = Entry(
            datetime.now(UTC),
            event,
            _text(task_id),
            _text(handler),
            _text(user),
            _arguments(arguments) if arguments else None,
            _text(message),
        )
        self._encoder.encode_into(entry, self._buffer, -1)
        self._buffer += b"\n"
        if len(self._buffer) > MAX_BUFFER_BYTES:
            self.flush()

    def flush(self) -> None:
        if not self._buffer:
            return
        lines, self._buffer = self._buffer, bytearray()
        notice = self._loss_notice() if self._lost else b""
        written = 0
        with suppress(OSError):
            written = self._file_for(len(lines)).write(notice + lines) - len(notice)
            if written >= 0:
                self._lost = 0
        if written < len(lines):
            self._lost += lines.count(b"\n", max(written, 0))
            self._close_file()

    def close(self) -> None:
        self.flush()
        self._close_file()

    def _loss_notice(self) -> bytes:
        message = f"{self._lost} earlier entries could not be written; the disk may have been full."
        entry = Entry(datetime.now(UTC), "lost", "", "", "", message=message)
        return self._encoder.encode(entry) + b"\n"

    def _file_for(self, size: int) -> FileIO:
        file = self._file or self._open()
        status = os.fstat(file.fileno())
        if status.st_nlink == 0:  # the owner deleted it
            return self._open()
        if status.st_size and status.st_size + size > MAX_FILE_BYTES:
            self._close_file()
            for newer, older in zip(self._paths[-2::-1], self._paths[::-1], strict=False):
                with suppress(FileNotFoundError):
                    newer.replace(older)
            return self._open()
        return file

    def _open(self) -> FileIO:
        self._close_file()
        self._file = file = FileIO(
            self._paths[0], "a+", opener=lambda path, flags: os.open(path, flags, 0o600)
        )
        if file.tell():
            file.seek(-1, os.SEEK_END)
            # End a torn line, or it would take the next one with it.
            if file.read(1) != b"\n":
                file.write(b"\n")
        return file

    def _close_file(self) -> None:
        if self._file is not None:
            with suppress(OSError):
                self._file.close()
            self._file = None


def read_activity(folder: Path, limit: int) -> list[Entry]:
    """The last `limit` entries, oldest first. Their text is raw: escape it for a terminal."""
    decoder = msgspec.json.Decoder(Entry)
    entries: list[Entry] = []
    for path in _paths(folder):
        lines = []
        with explained(f"read {path}"), suppress(FileNotFoundError):
            lines = path.read_bytes().splitlines()
        while lines and len(entries) < limit:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entries.append(decoder.decode(lines.pop()))
        if len(entries) >= limit:
            break
    return entries[::-1]


def _paths(folder: Path) -> list[Path]:
    """Newest first."""
    older = (folder / f"activity.{age}.jsonl" for age in range(1, KEPT_FILES))
    return [folder / "activity.jsonl", *older]


def _arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    kept: dict[str, Any] = {}
    for count, (name, value) in enumerate(arguments.items()):
        if count == MAX_ARGUMENTS:
            kept["..."] = f"[shortened: {len(arguments)} arguments in all]"
            break
        kept[_text(name)] = _shorten(value, MAX_VALUE_CHARACTERS, MAX_DEPTH)[0]
    return kept


def _shorten(value: object, room: int, depth: int) -> tuple[Any, int]:
    """`value` as JSON can hold it in about `room` characters, and the room that is left."""
    room -= _ITEM_CHARACTERS
    if value is None or isinstance(value, int | float):
        return value, room
    if not isinstance(value, dict | list | tuple):
        text = _text(value, max(room, 0))
        return text, room - len(text)
    kept: dict[str, Any] = {}
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if room <= 0 or depth == 0:
            kept["..."] = f"[shortened: {len(value)} items in all]"
            break
        name = _text(key, room)
        kept[name], room = _shorten(item, room - len(name), depth - 1)
    return kept if isinstance(value, dict) else list(kept.values()), room


def _text(value: object, room: int = MAX_VALUE_CHARACTERS) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        text = bytes(value[:room]).decode(errors="backslashreplace")
        length, unit = len(value), "bytes"
    else:
        whole = str(value)
        text, length, unit = whole[:room], len(whole), "characters"
        if not text.isascii():
            text = text.encode(errors="backslashreplace").decode()
    return text if length <= room else f"{text} [shortened: {length} {unit} in all]"
