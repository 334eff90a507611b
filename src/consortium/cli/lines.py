"""Live output as whole, escaped lines, each with its host when there are several."""

import codecs
import os
from collections.abc import Callable, Sequence

import click

from consortium.cli.stdio import STDERR, STDOUT
from consortium.client import Task, Update
from consortium.support.command_line import styled
from consortium.support.display import printable

MAX_LINE = 16_384
"""Characters held back for a line's end. A longer line is printed in parts."""

Write = Callable[[str, bool], None]
"""Takes whole lines, and whether they belong on stderr."""

_Decoder = codecs.getincrementaldecoder("utf-8")


def write_plainly(text: str, err: bool) -> None:
    click.echo(text, nl=False, err=err)


class _LineBuffer:
    def __init__(self) -> None:
        self._decoder = _Decoder(errors="backslashreplace")
        self._rest = ""

    def feed(self, data: bytes, final: bool = False) -> str:
        """The lines that are now whole, escaped, each with its newline."""
        whole, newline, rest = (self._rest + self._decoder.decode(data, final)).rpartition("\n")
        lines = printable(whole + newline, keep_newlines=True)
        if rest and (final or len(rest) > MAX_LINE):
            lines += printable(rest, keep_newlines=True) + "\n"
            rest = ""
        self._rest = rest
        return lines


class LinePrinter:
    """Give `show` to `Watch.to_end`. A task's stdout goes to stdout, and its stderr to stderr."""

    def __init__(self, agents: Sequence[str], write: Write = write_plainly) -> None:
        self._write = write
        self._width = max(len(printable(agent)) for agent in agents) if len(agents) > 1 else 0
        self._buffers: dict[str, dict[str, _LineBuffer]] = {}

    def show(self, task: Task, update: Update) -> None:
        buffers = self._buffers.setdefault(task.id, {})
        for output in update.output:
            buffer = buffers.setdefault(output.stream, _LineBuffer())
            self._show(task, buffer.feed(output.data), output.stream == "stderr")
        if update.task:
            for stream, buffer in self._buffers.pop(task.id).items():
                self._show(task, buffer.feed(b"", final=True), stream == "stderr")

    def print(self, task: Task, lines: Sequence[str], *, err: bool = False) -> None:
        """Lines about `task` that are already escaped, under the same prefix as its output."""
        self._show(task, "".join(f"{line}\n" for line in lines), err)

    def _show(self, task: Task, lines: str, err: bool) -> None:
        if lines and self._width:
            prefix = f"{printable(task.agent):<{self._width}} | "
            # Else printing would strip the colour again, which takes longer than all the rest.
            if os.isatty(STDERR if err else STDOUT):
                prefix = styled(prefix, fg="cyan")
            lines = prefix + lines.replace("\n", f"\n{prefix}").removesuffix(prefix)
        if lines:
            self._write(lines, err)
