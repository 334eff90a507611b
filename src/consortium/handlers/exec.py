"""The host's half of `exec`.

With `stream`, output goes as payloads, and the last message has `exit_code` and a short rest of
each stream as bytes. Without it there is one reply, with both streams as text.
"""

from contextlib import suppress
from functools import partial

from msgspec import Struct

from consortium.agent import TaskContext, handler
from consortium.errors import InvalidRequestError
from consortium.handlers._relay import BULK, next_input, parse, relay, send_output
from consortium.support.files import explained
from consortium.support.system.child import Child, Output, ProgramError
from consortium.support.system.children import start_command

REPLY_LIMIT = 512 * 1024
"""Of each stream, in a reply that is not streamed."""


class Request(Struct):
    command: str | None = None
    argv: list[str] | None = None
    cwd: str | None = None
    env: dict[str, str] | None = None
    stdin: str | None = None
    user: str | None = None
    interactive: bool = False
    stream: bool = False

    def program(self) -> str | list[str]:
        env = self.env or {}
        texts = [self.command, self.cwd, self.user, *(self.argv or ()), *env, *env.values()]
        if any("\0" in text for text in texts if text):
            raise InvalidRequestError("A command, folder, user or variable cannot hold a NUL.")
        if any(not name or "=" in name for name in env):
            raise InvalidRequestError("A name in 'env' cannot be empty or hold '='.")
        if self.command is not None and not self.argv:
            return self.command
        if self.argv and self.command is None:
            return self.argv
        raise InvalidRequestError("Give either 'command', a line for the shell, or 'argv'.")


class _Reply:
    """Keeps the start of each stream for the one reply."""

    def __init__(self) -> None:
        self._kept = {"stdout": b"", "stderr": b""}
        self._cut = False

    async def add(self, output: Output) -> None:
        for stream, data in output:
            room = REPLY_LIMIT - len(self._kept[stream])
            self._kept[stream] += data[:room]
            self._cut |= len(data) > room

    async def send(self, task: TaskContext, exit_code: int, message: str) -> None:
        texts = {stream: data.decode(errors="replace") for stream, data in self._kept.items()}
        data: dict[str, object] = {"exit_code": exit_code, **texts}
        if self._cut:
            data["truncated"] = True
            message = f"{message} The output was cut at {REPLY_LIMIT // 1024} KiB.".lstrip()
        await task.send(data, success=exit_code == 0, message=message)


@handler("exec")
async def run_command(task: TaskContext) -> None:
    request = parse(task.arguments, Request)
    program = request.program()
    task.policy.check_command(
        command=request.command, argv=request.argv, env=request.env, cwd=request.cwd
    )
    task.policy.check_user(request.user)
    reply = None if request.stream else _Reply()
    takes_input = request.interactive or bool(request.stdin)
    try:
        with explained("start the command"):
            child = await start_command(
                program,
                cwd=request.cwd,
                env=request.env or {},
                user=request.user,
                takes_input=takes_input,
            )
    except ProgramError as error:
        exit_code, message = error.exit_code, str(error)
        rest = [("stderr", f"{error}\n".encode())]
    else:
        feed = _feed(task, child, request) if takes_input else None
        emit = reply.add if reply else partial(send_output, task)
        rest = await relay(child, emit, feed, lambda: task.handover_log)
        assert child.exit_code is not None
        exit_code = child.exit_code
        message = f"Exited with code {exit_code}." if exit_code else ""
    if reply:
        await reply.add(rest)
        await reply.send(task, exit_code, message)
        return
    if any(len(data) > BULK for _, data in rest):
        await send_output(task, rest)
        rest = []
    await task.send({"exit_code": exit_code, **dict(rest)}, success=exit_code == 0, message=message)


async def _feed(task: TaskContext, child: Child, request: Request) -> None:
    with suppress(OSError):  # The command wants no more.
        await child.write((request.stdin or "").encode())
        while request.interactive and (given := await next_input(task)) is not None:
            if isinstance(given, bytes):
                await child.write(given)
    child.close_input()
