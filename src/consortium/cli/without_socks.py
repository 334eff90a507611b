"""Spares the command line picows' import of its SOCKS library, a tenth of the whole start.

The SDK dials the server directly, so the two names that picows takes from it are never used.
"""

import sys
from types import ModuleType


def skip_socks_import() -> None:
    stand_in = ModuleType("python_socks")
    vars(stand_in).update(ProxyError=ConnectionError, Proxy=None)
    for name in ("python_socks", "python_socks.async_.asyncio"):
        sys.modules.setdefault(name, stand_in)
