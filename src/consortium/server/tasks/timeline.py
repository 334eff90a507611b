"""A running task's events and progress."""

import asyncio
import time
from collections.abc import Sequence

from consortium.errors import LimitError
from consortium.protocol.data import decode_data, mask
from consortium.protocol.records import Event, EventType, Progress
from consortium.server.store import statements
from consortium.server.store.times import moment
from consortium.server.store.writer import Writer
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.stored import pack
from consortium.support.display import format_size
from consortium.support.signals import Signal

PROGRESS_SECONDS = 0.1
"""Watchers hear of progress no more often than this."""


class Timeline:
    def __init__(
        self, resources: Resources, task_id: str, secrets: Sequence[str], changed: Signal
    ) -> None:
        self.events: list[Event] = []
        self.count = 0
        """Behind `events` while a resumed capability repeats itself."""
        self.published: Progress | None = None
        self.closed = False
        self._resources = resources
        self._task_id = task_id
        self._secrets = secrets
        self._changed = changed
        self._size = 0
        self._progress: tuple[float | None, str, bytes] | None = None
        self._cooling = False

    @property
    def progress(self) -> Progress | None:
        if self._progress is None:
            return None
        percent, message, data = self._progress
        return Progress(percent, *mask([message, decode_data(data)], self._secrets))

    def add_event(self, kind: EventType, message: str, data: bytes) -> None:
        if self.closed:
            return
        limits = self._resources.limits
        size = self._size + len(message) + len(data)
        if self.count >= limits.events_per_task or size > limits.event_bytes_per_task:
            raise LimitError(
                f"A task has at most {limits.events_per_task:,} events, and "
                f"{format_size(limits.event_bytes_per_task)} of them. Use update_progress or "
                "write_output for what passes."
            )
        self.count, self._size = self.count + 1, size
        if self.count > len(self.events):
            shown, fields = mask([message, decode_data(data)], self._secrets)
            append_event(
                self._resources.database.writer, self._task_id, self.events, kind, shown, fields
            )
            self._changed.notify()

    def set_progress(self, percent: float | None, message: str, data: bytes) -> None:
        self._progress = percent, message, data
        if not self._cooling:
            self._publish()

    def _publish(self) -> None:
        latest = self.progress
        self._cooling = latest != self.published and not self.closed
        if self._cooling:
            self.published = latest
            self._changed.notify()
            asyncio.get_running_loop().call_later(PROGRESS_SECONDS, self._publish)


class AnyThreadSink:
    """A timeline for `event_logger`, which blocking work in a thread may call too."""

    def __init__(self, timeline: Timeline, loop: asyncio.AbstractEventLoop) -> None:
        self._timeline = timeline
        self._loop = loop
        self._refusal: LimitError | None = None

    def add_event(self, kind: EventType, message: str, data: bytes) -> None:
        if self._in_loop():
            self._timeline.add_event(kind, message, data)
        elif refusal := self._refusal:
            self._refusal = None
            raise refusal
        else:
            self._loop.call_soon_threadsafe(self._add_for_thread, kind, message, data)

    def set_progress(self, percent: float | None, message: str, data: bytes) -> None:
        if self._in_loop():
            self._timeline.set_progress(percent, message, data)
        else:
            self._loop.call_soon_threadsafe(self._timeline.set_progress, percent, message, data)

    def _in_loop(self) -> bool:
        return asyncio._get_running_loop() is self._loop

    def _add_for_thread(self, kind: EventType, message: str, data: bytes) -> None:
        try:
            self._timeline.add_event(kind, message, data)
        except LimitError as error:
            self._refusal = error


def append_event(
    writer: Writer,
    task_id: str,
    events: list[Event],
    kind: EventType,
    message: str,
    data: dict[str, object],
) -> None:
    event = Event(kind, message, data, moment(time.time()))
    events.append(event)
    row = {"task_id": task_id, "number": len(events), "event": pack(event)}
    writer.write(statements.SAVE_EVENT, row)
