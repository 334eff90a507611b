"""`consortium shell`."""

import asyncio
import os
import re
from collections.abc import AsyncIterator
from contextlib import ExitStack, suppress

import click

from consortium.cli.awaiting import until_approved
from consortium.cli.options import profile_option, timeout_option
from consortium.cli.remote import (
    END_OF_INPUT,
    Input,
    RemoteCommand,
    feed_to_end,
    remote_exit_code,
    run_remote,
)
from consortium.cli.stdio import STDIN, STDOUT, Outlet, read_input
from consortium.cli.suggestions import agent_names
from consortium.cli.watch import Watch
from consortium.client import AsyncClient, ConsortiumError, Task, Update
from consortium.support.signals import Signal
from consortium.support.system.console import on_hang_up, on_resize, raw_terminal, terminal_size

_ESCAPE = re.compile(rb"[\r\n]~\.")
# A program that was cut off had no chance to undo its colours, hidden cursor, mouse reports,
# bracketed paste and second screen.
_PLAIN_SCREEN = b"\x1b[0m\x1b[?25h\x1b[?1000;1002;1003;1006;2004l\x1b[?47l\r\n"


@click.command("shell", cls=RemoteCommand)
@click.argument("agent", shell_complete=agent_names)
@click.option("--user", metavar="NAME", help="Log in as this user. Default: the agent's own.")
@timeout_option
@profile_option
def command(agent: str, user: str | None, timeout: float | None) -> int:
    """Open a terminal on AGENT. What it shows is recorded.

    The exit code is the shell's, or 255 if there is none. To leave a shell that does not
    answer, type Enter, then ~ and a full stop.
    """

    async def run(client: AsyncClient) -> int:
        size = terminal_size()
        arguments = {"term": os.environ.get("TERM") or None, "user": user, **_resize(size)}
        async with Watch(client) as watch:
            watch.add([await client.submit(agent, "builtin.shell", arguments, timeout=timeout)])
            on_hang_up(watch.cancel)
            # Not yet in raw mode, so Ctrl-C cancels the wait and is not typed into the shell.
            await until_approved(client, watch.tasks[0])
            return remote_exit_code(await _attach(client, watch, size))

    return run_remote(run)


async def _attach(client: AsyncClient, watch: Watch, size: tuple[int, int]) -> Task:
    outlet = Outlet(on_failure=watch.cancel)
    needs_reset = False

    async def show(_: Task, update: Update) -> None:
        nonlocal needs_reset
        for output in update.output:
            needs_reset = os.isatty(STDOUT)
            await outlet.write(STDOUT, output.data)
        if update.task and "exit_code" in update.task.data:
            needs_reset = False

    with ExitStack() as stack:
        if os.isatty(STDIN):
            stack.enter_context(raw_terminal())
        try:
            (task,) = await feed_to_end(client, watch, _keys_and_sizes(size), show)
            await outlet.flush()
        finally:
            if needs_reset:
                with suppress(OSError):
                    os.write(STDOUT, _PLAIN_SCREEN)
    return task


async def _keys_and_sizes(size: tuple[int, int]) -> AsyncIterator[Input]:
    changed = Signal()
    on_resize(changed.notify)
    keys = _keys()
    while True:
        typed = asyncio.ensure_future(anext(keys, None))
        typed.add_done_callback(lambda _: changed.notify())
        while True:
            # Checked first, so that keys typed after a resize arrive after it.
            while (current := terminal_size()) != size:
                yield _resize(size := current)
            if typed.done():
                break
            await changed.wait()
        if (chunk := typed.result()) is None:
            yield END_OF_INPUT
            return
        yield chunk


async def _keys() -> AsyncIterator[bytes]:
    is_typed, recent = os.isatty(STDIN), b"\n"
    async for chunk in read_input():
        recent = recent[-2:] + chunk
        if is_typed and _ESCAPE.search(recent):
            raise ConsortiumError("The shell was closed with ~.")
        yield chunk
    if is_typed:
        raise ConsortiumError("The terminal was closed.")


def _resize(size: tuple[int, int]) -> dict[str, int]:
    return {"cols": size[0], "rows": size[1]}
