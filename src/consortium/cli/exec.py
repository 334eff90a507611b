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
from consortium.cli.starting import Start, rollout_options
from consortium.cli.stdio import STDERR, STDOUT, Outlet, has_piped_input, read_input
from consortium.cli.suggestions import agent_names
from consortium.cli.watch import OnUpdate, Watch, exit_code, print_if_ended
from consortium.client import AsyncClient, Task, TaskState, Update
from consortium.client.jobs import SubmitOptions
from consortium.errors import InvalidRequestError, LimitError, PermissionDeniedError
from consortium.protocol.limits import MIB
from consortium.support.command_line import json_option, notice
from consortium.support.display import printable
from consortium.support.system.console import on_hang_up

_EXEC = "builtin.exec"
_INPUT_KEPT = 64 * MIB
"""For the hosts of later batches."""


@click.command("exec", cls=RemoteCommand)
@click.argument("target", shell_complete=agent_names)
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--cwd", metavar="FOLDER", help="Where to run it. Default: the user's home.")
@click.option("--env", type=PAIR, multiple=True, help="Set a variable. Repeatable.")
@click.option("--user", metavar="NAME", help="Run it as this user. Default: the agent's own.")
@click.option("-n", "--no-input", is_flag=True, help="Leave stdin unread.")
@task_options
@rollout_options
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
    start: Start,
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
        options: SubmitOptions = {"timeout": timeout, "queue_for": queue_for}
        if start.dry_run:
            return await start.print_forecast(client, as_json, target, _EXEC, arguments, **options)
        async with Watch(client) as watch:
            try:
                await start.begin(client, watch, target, _EXEC, arguments, **options)
            except PermissionDeniedError as error:
                if interactive and "'interactive'" in str(error):
                    raise PermissionDeniedError(f"{error} Piped input sets it: use -n.") from None
                raise
            if detach:
                from consortium.cli.transcript import report

                return await report(watch, detach, as_json)
            source = _piped_input(watch, start.in_batches) if interactive else None
            return await _see_through(client, watch, source, start.in_batches, as_json)

    return run_remote(run)


async def _see_through(
    client: AsyncClient,
    watch: Watch,
    source: AsyncIterator[Input] | None,
    in_batches: bool,
    as_json: bool,
) -> int:
    if job := watch.job:
        job.announce(always=False)
        if source or not as_json:
            await watch.follow_each(however_many=source is not None)
    else:
        on_hang_up(watch.cancel)
    outlet = Outlet(on_failure=watch.reader_left)
    alone = len(watch.agents) == 1
    show: OnUpdate = print_if_ended
    if not as_json:
        show = _as_it_is(outlet) if alone else _as_lines(outlet, watch)
    ended = await feed_to_end(client, watch, source, show, output=not as_json, keep=in_batches)
    if job and job.on_counts and (pending := job.on_counts("")):
        await pending
    await outlet.flush()
    if alone or job is None:
        return remote_exit_code(ended[0])
    job.print_summary(folded=not as_json)
    if exit_code(ended):
        from consortium.cli.results import tally

        notice(click.unstyle(tally(job.latest.counts)))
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


def _as_lines(outlet: Outlet, watch: Watch) -> OnUpdate:
    from consortium.cli.lines import LinePrinter
    from consortium.cli.results import outcome_lines
    from consortium.cli.status_line import CLEAR, status_text

    texts: list[tuple[int, str]] = []
    printer = LinePrinter(
        watch.agents, lambda text, err: texts.append((STDERR if err else STDOUT, text))
    )

    status = ""

    async def show_counts(line: str) -> None:
        nonlocal status
        status = status_text(line)
        await outlet.write(STDERR, _encoded(status))

    if watch.job and os.isatty(STDOUT) and os.isatty(STDERR):
        watch.job.on_counts = show_counts

    async def show(task: Task, update: Update) -> None:
        printer.show(task, update)
        if update.task and update.task.state is not TaskState.SUCCEEDED:
            printer.print(task, outcome_lines(update.task), err=True)
        ready, texts[:] = texts[:], []
        for fd, text in ready:
            if status:
                text = CLEAR + text + status
            await outlet.write(fd, _encoded(text if os.isatty(fd) else click.unstyle(text)))

    return show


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


async def _piped_input(watch: Watch, in_batches: bool) -> AsyncIterator[Input]:
    size = 0
    async for chunk in read_input():
        if in_batches and (size := size + len(chunk)) > _INPUT_KEPT:
            watch.cancel()
            raise LimitError(
                f"A job in batches takes {_INPUT_KEPT // MIB} MiB of input at most, so it was "
                "cancelled. Send the file with `consortium cp` first."
            )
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
