"""`self.event_logger`: the task's timeline, and its passing progress."""

import math
from typing import Any, Protocol

from consortium.protocol.data import clean_text, encode_data
from consortium.protocol.records import EventType

Data = dict[str, Any] | None


class EventSink(Protocol):
    def add_event(self, kind: EventType, message: str, data: bytes) -> None: ...
    def set_progress(self, percent: float | None, message: str, data: bytes) -> None: ...


class EventLogger:
    """Plain calls, with no `await`. `data` is captured at the call."""

    def __init__(self, sink: EventSink) -> None:
        self._sink = sink

    def update_progress(
        self, percent_complete: float | None = None, message: str | None = None, data: Data = None
    ) -> None:
        """Replace the task's status. Cheap enough for each chunk, and never in the timeline."""
        percent = None
        if percent_complete is not None and not math.isnan(percent_complete):
            percent = min(max(float(percent_complete), 0.0), 100.0)
        self._sink.set_progress(percent, clean_text(message or ""), encode_data(data))

    def success(self, message: str | None = None, data: Data = None) -> None:
        self._add(EventType.SUCCESS, message, data)

    def info(self, message: str | None = None, data: Data = None) -> None:
        self._add(EventType.INFO, message, data)

    def failure(self, message: str | None = None, data: Data = None) -> None:
        self._add(EventType.FAILURE, message, data)

    def warning(self, message: str | None = None, data: Data = None) -> None:
        self._add(EventType.WARNING, message, data)

    def error(self, message: str | None = None, data: Data = None) -> None:
        self._add(EventType.ERROR, message, data)

    def artifact(self, message: str | None = None, data: Data = None) -> None:
        """Record that there is something to collect. `services.artifacts` stores the bytes."""
        self._add(EventType.ARTIFACT, message, data)

    def _add(self, kind: EventType, message: str | None, data: Data) -> None:
        self._sink.add_event(kind, clean_text(message or ""), encode_data(data))
