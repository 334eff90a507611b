"""How many descriptors this process may hold."""

import sys
from contextlib import suppress

# What macOS grants where its hard limit reads as unlimited.
_MOST_ON_MACOS = 10_240


def raise_descriptor_limit(most: int = 1_048_576) -> int | None:
    """Go as near `most` as the system allows. Returns the limit, or None where there is none."""
    if sys.platform == "win32":
        return None
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY:
        return None
    for wanted in (most, min(most, _MOST_ON_MACOS)):
        limit = max(soft, wanted if hard == resource.RLIM_INFINITY else min(wanted, hard))
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (limit, hard))
            return limit
    return soft
