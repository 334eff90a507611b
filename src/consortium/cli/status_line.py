"""One line at the foot of a terminal, which is written over as it changes."""

import click

from consortium.support.system.console import terminal_size

CLEAR = "\r\x1b[K"


def status_text(line: str) -> str:
    """Cut to the terminal's width, since a line that wraps cannot be cleared."""
    return CLEAR + click.unstyle(line)[: terminal_size()[0] - 1]
