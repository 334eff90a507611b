"""Keeps the last of a disk free, for the results of work that was already accepted."""

import shutil
import time
from pathlib import Path

from consortium.errors import LimitError

_FRESH_SECONDS = 0.25


class DiskGuard:
    def __init__(self, folder: Path, reserve: int) -> None:
        self._folder = folder
        self._reserve = reserve
        self._spare = 0
        self._measured_at = -_FRESH_SECONDS

    def claim(self, size: int = 0) -> None:
        """Raises LimitError if writing `size` bytes would eat into the reserve."""
        now = time.monotonic()
        if now - self._measured_at >= _FRESH_SECONDS or size >= self._spare:
            usage = shutil.disk_usage(self._folder)
            self._spare = usage.free - min(self._reserve, usage.total // 4)
            self._measured_at = now
        if size >= self._spare:
            raise LimitError("The server's disk is full: no space is left for new work.")
        self._spare -= size
