"""The operator's command line. Each command is a module with a click `command`."""

import gc
import sys


def main() -> None:
    # Imports make many objects and no garbage. The group turns collection on again after them.
    gc.disable()
    from consortium.cli.group import consortium
    from consortium.support.command_line import run_program

    sys.exit(run_program(consortium, "consortium"))
