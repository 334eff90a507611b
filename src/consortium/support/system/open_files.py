"""How many descriptors this process may hold."""

import sys
from contextlib import suppress

# The second is the most that macOS grants where its hard limit reads as unlimited.
_WANTED = (1_048_576, 10_240)


def raise_descriptor_limit() -> int | None:
    """Go as high as the system allows. Returns the limit, or None where there is none."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    for wanted in _WANTED:
        limit = max(soft, wanted if hard == resource.RLIM_INFINITY else min(wanted, hard))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
    return soft
