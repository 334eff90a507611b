"""Tells glibc's allocator what our programs need. Elsewhere these calls change nothing."""

import sys

_KEPT = 16 * 1024 * 1024
_M_ARENA_MAX, _ARENAS = -8, 2


def keep_freed_memory() -> None:
    """Stop each chunk's pages going back to the system, only to be faulted in for the next.

    That costs a fifth of a transfer's processor time. glibc raises its thresholds to the size of
    the largest mapping that is freed (see mallopt(3)), and this one is never touched.
    """
    bytes(_KEPT)


def return_freed_memory() -> None:
    _call("malloc_trim", 0)


def share_heap_between_threads() -> None:
    """Call before the first thread starts.

    Else each thread gets an arena, which keeps the megabytes of the largest chunks that it ever
    passed on. Threads that take turns at the interpreter gain nothing from that.
    """
    _call("mallopt", _M_ARENA_MAX, _ARENAS)


def _call(name: str, *arguments: int) -> None:
    if sys.platform == "linux":
        import ctypes

        if function := getattr(ctypes.CDLL(None), name, None):
            function(*arguments)
