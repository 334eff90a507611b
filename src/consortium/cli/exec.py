"""`consortium exec`."""

import codecs
import os
import sys
from collections.abc import AsyncIterator, Sequence
from typing import Any

import click

from consortium.cli.options import PAIR, profile_option, task_options
from consortium.cli.remote import (
    END_OF_INPUT,
    Input,
    RemoteCommand,
    feed_to_end,
    remote_exit_code,
    run_remote,
)
from consortium.cli.stdio import STDERR, STDOUT, Outlet, has_piped_input, read_input
from consortium.cli.watch import OnUpdate, Watch, exit_code
from consortium.client import AsyncClient, Task, TaskState, Update
from consortium.errors import InvalidRequestError
from consortium.support.command_line import json_option, notice, print_json
from consortium.support.display import printable
from consortium.support.system.console import on_hang_up


@click.command("exec", cls=RemoteCommand)
@click.argument("target")
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--cwd", metavar="FOLDER", help="Where to run it. Default: the user's home.")
@click.option("--env", type=PAIR, multiple=True, help="Set a variable. Repeatable.")
@click.option("--user", metavar="NAME", help="Run it as this user. Default: the agent's own.")
@click.option("-n", "--no-input", is_flag=True, help="Leave stdin unread.")
@task_options
@json_option
@profile_option
def command(
    target: str,
    words: tuple[str, ...],
    cwd: str | None,
    env: tuple[tuple[str, str], ...],
    user: str | None,
    no_input: bool,
    timeout: float | None,
    queue_for: float,
    detach: bool,
    as_json: bool,
) -> int:
    """Run a command on each agent that TARGET matches.

    One word is a line for the shell; several are a program and its arguments. On one agent the
    exit code is the command's, or 255 if there is none. On several it is 0 or 1.
    """
    interactive = not (no_input or detach) and has_piped_input()
    arguments: dict[str, Any] = {"command": words[0]} if len(words) == 1 else {"argv": list(words)}
    given = {"cwd": cwd, "env": dict(env) or None, "user": user, "interactive": interactive or None}
    arguments |= {name: value for name, value in given.items() if value is not None}

    async def run(client: AsyncClient) -> int:
        _require_unicode([*words, cwd or "", user or "", *map("=".join, env)])
        async with Watch(client) as watch:
            watch.add(
                await client.submit_many(
                    target, "builtin.exec", arguments, timeout=timeout, queue_for=queue_for
                )
            )
            if detach and not watch.interrupted:
                from consortium.cli.results import print_detached

                return print_detached(watch.tasks, as_json)
            return await _see_through(client, watch, interactive, as_json)

    return run_remote(run)


async def _see_through(client: AsyncClient, watch: Watch, interactive: bool, as_json: bool) -> int:
    on_hang_up(watch.cancel)
    outlet = Outlet(on_failure=watch.cancel)
    alone = len(watch.tasks) == 1
    show: OnUpdate = _print_if_ended
    if not as_json:
        show = _as_it_is(outlet) if alone else _as_lines(outlet, watch.tasks)
    source = _piped_input() if interactive else None
    ended = await feed_to_end(client, watch, source, show, output=not as_json)
    await outlet.flush()
    if alone:
        return remote_exit_code(ended[0])
    if exit_code(ended):
        from consortium.cli.results import tally

        notice(click.unstyle(tally(ended)))
    return exit_code(ended)


def _as_it_is(outlet: Outlet) -> OnUpdate:
    """Exact bytes, but for a terminal, which gets them escaped."""
    screens = {fd: _ScreenText() for fd in (STDOUT, STDERR) if os.isatty(fd)}

    async def show(_: Task, update: Update) -> None:
        for output in update.output:
            fd = STDERR if output.stream == "stderr" else STDOUT
            await outlet.write(fd, screens[fd].feed(output.data) if fd in screens else output.data)
        if update.task:
            for fd, screen in screens.items():
                await outlet.write(fd, screen.feed(b"", final=True))

    return show


def _as_lines(outlet: Outlet, tasks: Sequence[Task]) -> OnUpdate:
    from consortium.cli.lines import LinePrinter
    from consortium.cli.results import outcome_lines

    texts: list[tuple[int, str]] = []
    printer = LinePrinter(tasks, lambda text, err: texts.append((STDERR if err else STDOUT, text)))

    async def show(task: Task, update: Update) -> None:
        printer.show(task, update)
        if update.task and update.task.state is not TaskState.SUCCEEDED:
            printer.print(task, outcome_lines(update.task), err=True)
        ready, texts[:] = texts[:], []
        for fd, text in ready:
            await outlet.write(fd, _encoded(text if os.isatty(fd) else click.unstyle(text)))

    return show


def _print_if_ended(_: Task, update: Update) -> None:
    if update.task:
        print_json(update.task)


class _ScreenText:
    """Escapes as it goes, and holds back half a character or half a CRLF."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        self._held = ""

    def feed(self, data: bytes, final: bool = False) -> bytes:
        text = self._held + self._decoder.decode(data, final)
        self._held = "\r" if text.endswith("\r") and not final else ""
        return _encoded(printable(text.removesuffix(self._held), keep_newlines=True))


def _encoded(text: str) -> bytes:
    return text.encode(sys.stdout.encoding, "backslashreplace")


async def _piped_input() -> AsyncIterator[Input]:
    async for chunk in read_input():
        yield chunk
    yield END_OF_INPUT


def _require_unicode(words: Sequence[str]) -> None:
    for word in words:
        try:
            word.encode()
        except UnicodeEncodeError:
            raise InvalidRequestError(
                f"'{printable(word):.200}' is not UTF-8. "
                "Have the host's shell make such bytes, as in \"$(printf '\\377')\"."
            ) from None
