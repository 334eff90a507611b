"""Names the capability that blocks the event loop. A thread does the watching, twice a second."""

import asyncio
import gc
import logging
import sys
import threading
import traceback
from contextvars import Context, ContextVar
from typing import Any

from consortium.server.tasks.stored import Heading
from consortium.support.durations import format_duration

_FRAMES_SHOWN = 12

working_for: ContextVar[Heading] = ContextVar("working_for")
"""Set by a task's coroutine, and so inherited by every asyncio task that its capability starts."""

log = logging.getLogger("consortium.capabilities")


class Watchdog:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._turned = threading.Event()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._turned.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._closed.wait(self._patience / 2):
            self._turned.clear()
            self._loop.call_soon_threadsafe(self._turned.set)
            reported = None
            while not self._closed.is_set():
                # Seen twice within one turn, so that a loop which is merely busy blames nobody.
                suspect = asyncio.current_task(self._loop)
                if self._turned.wait(self._patience):
                    break
                if suspect and suspect is asyncio.current_task(self._loop) is not reported:
                    reported = suspect
                    self._report(suspect)

    def _report(self, task: asyncio.Task[Any]) -> None:
        # `Task.get_context` needs Python 3.12.
        context = next(each for each in gc.get_referents(task) if isinstance(each, Context))
        if (heading := context.get(working_for)) is None:
            return
        entry, frames = getattr(task.get_coro(), "cr_frame", None), []
        for frame, line in traceback.walk_stack(sys._current_frames()[self._loop_thread]):
            frames.append((frame, line))
            if frame is entry:
                break
        stack = traceback.StackSummary.extract(reversed(frames), limit=_FRAMES_SHOWN)
        log.warning(
            "The capability %s has blocked the server for %s, in task %s. "
            "Move slow work to asyncio.to_thread. It is at:\n%s",
            heading.capability,
            format_duration(self._patience),
            heading.id,
            "".join(stack.format()).rstrip(),
            extra={"agent": heading.agent, "task": heading.id},
        )
