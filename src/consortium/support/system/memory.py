"""Tells glibc's allocator what a transfer needs. Elsewhere these calls change nothing."""

import sys

_KEPT = 16 * 1024 * 1024


def keep_freed_memory() -> None:
    """Stop each chunk's pages going back to the system, only to be faulted in for the next.

    That costs a fifth of a transfer's processor time. glibc raises its thresholds to the size of
    the largest mapping that is freed (see mallopt(3)), and this one is never touched.
    """
    bytes(_KEPT)


def return_freed_memory() -> None:
    if sys.platform == "linux":
        import ctypes

        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            trim(0)
