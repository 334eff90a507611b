"""The server's log: as text or JSON lines, and never a flood."""

import json
import logging
import threading
from collections import Counter
from datetime import UTC, datetime

from consortium.support.command_line import set_up_logging

BURST = 50
"""The most lines that one place in the code logs within a window."""
WINDOW_SECONDS = 10.0

log = logging.getLogger("consortium.log")


def set_up_server_log(log_format: str) -> None:
    set_up_logging()
    for handler in logging.getLogger().handlers:
        handler.addFilter(FloodGate())
        if log_format == "json":
            handler.setFormatter(JsonLines())


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields |= {name: vars(record)[name] for name in ("agent", "task") if name in vars(record)}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields)


class FloodGate(logging.Filter):
    """Counts what it holds back, and says so when the window ends."""

    def __init__(self, window: float = WINDOW_SECONDS) -> None:
        super().__init__()
        self._window = window
        self._lock = threading.Lock()
        self._seen: Counter[tuple[str, int]] = Counter()
        self._last_held: dict[tuple[str, int], logging.LogRecord] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == log.name:
            return True
        place = record.pathname, record.lineno
        with self._lock:
            if not self._seen:
                timer = threading.Timer(self._window, self._end_window)
                timer.daemon = True
                timer.start()
            self._seen[place] += 1
            if self._seen[place] <= BURST:
                return True
            self._last_held[place] = record
            return False

    def _end_window(self) -> None:
        with self._lock:
            seen, self._seen = self._seen, Counter()
            held, self._last_held = self._last_held, {}
        for place, record in held.items():
            count, last = seen[place] - BURST, record.getMessage()
            log.log(record.levelno, "Left out %d more lines like this one: %s", count, last)
