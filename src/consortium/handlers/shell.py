"""The host's half of `shell`: a login shell in a pseudo-terminal."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Annotated

from msgspec import Meta, Struct

from consortium.agent import TaskContext, handler
from consortium.handlers._relay import next_input, parse, relay, send_output
from consortium.support.files import explained
from consortium.support.system.child import Terminal
from consortium.support.system.children import start_terminal

_END_OF_FILE_KEY = b"\x04"
_END_OF_FILE_SECONDS = 0.25

Cells = Annotated[int, Meta(ge=1, le=10_000)]


class Size(Struct):
    cols: Cells = 80
    rows: Cells = 24


class Request(Size):
    term: Annotated[str, Meta(pattern=r"^[\w.+-]{1,64}\Z")] = "xterm-256color"
    user: str | None = None


@handler("shell")
async def shell(task: TaskContext) -> None:
    request = parse(task.arguments, Request)
    task.policy.check_user(request.user)
    with explained("open a terminal"):
        terminal = await start_terminal(
            term=request.term, cols=request.cols, rows=request.rows, user=request.user
        )
    emit = partial(send_output, task)
    await emit(await relay(terminal, emit, _type(task, terminal)))
    code = terminal.exit_code
    message = f"Exited with code {code}." if code else ""
    await task.send({"exit_code": code}, success=code == 0, message=message)


async def _type(task: TaskContext, terminal: Terminal) -> None:
    with suppress(OSError):  # The shell has let go of its terminal.
        while (given := await next_input(task)) is not None:
            if isinstance(given, bytes):
                await terminal.write(given)
            elif given:
                size = parse(given, Size)
                terminal.resize(size.cols, size.rows)
                # Told back, so that the recording has it in its place among the output.
                await task.send({"cols": size.cols, "rows": size.rows})
        # A terminal's input has no end, only a key that each program in turn takes for one.
        while True:
            await asyncio.sleep(_END_OF_FILE_SECONDS)
            await terminal.write(_END_OF_FILE_KEY)
