"""The command line in a real pseudo-terminal."""

import fcntl
import os
import select
import termios

import psutil

from tests.processes import PATIENCE, wait_until


class Terminal:
    def __init__(self, fleet, *args, rows=24, cols=80):
        self._master, self._slave = os.openpty()
        self.resize(rows, cols)
        self.screen = b""
        self._seen = 0
        self.first_modes = self.modes()
        self.process = fleet.spawn(
            "consortium",
            *args,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._slave),
            env={**fleet.env, "TERM": "vt100"},
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.close(self._master)
        os.close(self._slave)

    def modes(self):
        return termios.tcgetattr(self._master)

    def resize(self, rows, cols):
        termios.tcsetwinsize(self._master, (rows, cols))

    def type(self, keys):
        if keys == b"\x03":
            # Python misses a signal between its prompt and its read, which no person could hit.
            wait_until(lambda: psutil.Process(self.process.pid).status() != psutil.STATUS_RUNNING)
        os.write(self._master, keys)

    def expect(self, text):
        """Read until `text` shows, past what was expected before."""
        while (found := self.screen.find(text, self._seen)) < 0:
            assert select.select([self._master], [], [], PATIENCE)[0], (text, self.screen)
            self.screen += os.read(self._master, 65536)
        self._seen = found + len(text)

    def exit_code(self):
        return self.process.wait(PATIENCE)
