"""One thread for a job that is done thousands of times a second, such as a group commit.

`run_in_executor` does the same through two futures and their locks, which takes longer than
the sync itself.
"""

import asyncio
import threading
from collections.abc import Callable
from queue import SimpleQueue

Done = Callable[[Exception | None], None]


class Worker:
    def __init__(self, name: str) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], object], Done] | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._work, name=name, daemon=True)
        self._thread.start()

    def submit(self, job: Callable[[], object], done: Done) -> None:
        """Run `job` on the thread, then call `done` in the loop with what it raised."""
        self._jobs.put((job, done))

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()

    def _work(self) -> None:
        while entry := self._jobs.get():
            job, done = entry
            failure = None
            try:
                job()
            except Exception as error:  # Handed to the submitter.
                failure = error
            try:
                self._loop.call_soon_threadsafe(done, failure)
            except RuntimeError:  # The loop closed while the job was blocked.
                return
