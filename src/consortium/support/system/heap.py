"""The C library's heap."""

import ctypes
import platform

_M_ARENA_MAX = -8
_ARENAS = 2


def share_heap_between_threads() -> None:
    """Call before the first thread starts.

    glibc gives each thread an arena, and each arena keeps the megabytes of the largest chunks that
    its thread ever passed on. Threads that take turns at the interpreter gain nothing from that.
    """
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, _ARENAS)
