"""Live output as whole, escaped lines, each with its host when there are several."""

import codecs
from collections.abc import Callable, Sequence

import click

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

    def feed(self, data: bytes, final: bool = False) -> list[str]:
        *lines, rest = (self._rest + self._decoder.decode(data, final)).split("\n")
        lines = [line.removesuffix("\r") for line in lines]
        if rest and (final or len(rest) > MAX_LINE):
            lines.append(rest)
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
            self._show_output(task, output.stream, buffer.feed(output.data))
        if update.task:
            for stream, buffer in self._buffers.pop(task.id).items():
                self._show_output(task, stream, buffer.feed(b"", final=True))

    def print(self, task: Task, lines: Sequence[str], *, err: bool = False) -> None:
        """Lines about `task` that are already escaped, under the same prefix as its output."""
        if lines:
            name = f"{printable(task.agent):<{self._width}} | "
            prefix = styled(name, fg="cyan") if self._width else ""
            self._write("".join(f"{prefix}{line}\n" for line in lines), err)

    def _show_output(self, task: Task, stream: str, lines: list[str]) -> None:
        escaped = [printable(line, keep_newlines=True) for line in lines]
        self.print(task, escaped, err=stream == "stderr")
