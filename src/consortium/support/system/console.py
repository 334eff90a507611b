"""The operator's own terminal."""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    import ctypes
    import msvcrt
    from ctypes import wintypes

    _VIRTUAL_TERMINAL_INPUT = 0x200
    _VIRTUAL_TERMINAL_OUTPUT = 0x1 | 0x4 | 0x8
    _UTF8 = 65001
    _RESIZE_POLL_SECONDS = 0.25

    @contextmanager
    def raw_terminal() -> Iterator[None]:
        kernel = ctypes.windll.kernel32
        pages = kernel.GetConsoleCP(), kernel.GetConsoleOutputCP()
        saved = []
        for fd, wanted in ((0, _VIRTUAL_TERMINAL_INPUT), (1, _VIRTUAL_TERMINAL_OUTPUT)):
            handle, mode = wintypes.HANDLE(msvcrt.get_osfhandle(fd)), wintypes.DWORD()
            if kernel.GetConsoleMode(handle, ctypes.byref(mode)):
                saved.append((handle, mode))
                kernel.SetConsoleMode(handle, wanted)
        kernel.SetConsoleCP(_UTF8)
        kernel.SetConsoleOutputCP(_UTF8)
        try:
            yield
        finally:
            kernel.SetConsoleCP(pages[0])
            kernel.SetConsoleOutputCP(pages[1])
            for handle, mode in saved:
                kernel.SetConsoleMode(handle, mode)

    def on_resize(callback: Callable[[], object]) -> None:
        """Call back, in the running loop, whenever the size may have changed."""
        callback()
        asyncio.get_running_loop().call_later(_RESIZE_POLL_SECONDS, on_resize, callback)

    def on_hang_up(callback: Callable[[], object]) -> None:
        """Windows ends a program whose console closes, with no signal to catch."""

else:
    import signal
    from contextlib import suppress

    @contextmanager
    def raw_terminal() -> Iterator[None]:
        import termios
        import tty

        saved = termios.tcgetattr(0)
        tty.setraw(0, termios.TCSADRAIN)  # Keeps what was typed ahead.
        try:
            yield
        finally:
            with suppress(termios.error):  # The terminal itself is gone.
                termios.tcsetattr(0, termios.TCSANOW, saved)

    def on_resize(callback: Callable[[], object]) -> None:
        """Call back, in the running loop, whenever the size may have changed."""
        asyncio.get_running_loop().add_signal_handler(signal.SIGWINCH, callback)

    def on_hang_up(callback: Callable[[], object]) -> None:
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
            asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, callback)


def terminal_size() -> tuple[int, int]:
    """Columns and rows. A terminal that was never given a size reports 0."""
    for fd in (0, 1):
        try:
            size = os.get_terminal_size(fd)
        except OSError:
            continue
        return size.columns or 80, size.lines or 24
    return 80, 24
