"""Start commands and terminals on whichever system this is."""

import sys

if sys.platform == "win32":
    from consortium.support.system.windows_children import start_command, start_terminal
else:
    from consortium.support.system.posix_children import start_command, start_terminal

__all__ = ["start_command", "start_terminal"]
