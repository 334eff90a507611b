"""What `exec` and `shell` share: a child's output goes out, and a stop ends the child."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from consortium.agent import TaskContext
from consortium.errors import ConsortiumError, InvalidRequestError, TaskStreamClosedError
from consortium.support.system.child import Child, Output

GATHER_SECONDS = 0.004
"""Output gathers this long after the start, so that a short command needs one message, and after
a small message, so that a chatty one needs few. A line that follows a silence goes at once."""
BULK = 32 * 1024
DRAIN_SECONDS = 0.2
"""How long processes left in the background are heard after the main one has ended."""
DRAIN_LIMIT = 4 * 1024 * 1024
KILL_AFTER_SECONDS = 2.0
_LAST_OUTPUT_SECONDS = 3.0

T = TypeVar("T")
Emit = Callable[[Output], Awaitable[None]]


class InputLostError(ConsortiumError):
    def __init__(self) -> None:
        super().__init__("The input broke off before its end, so the process was stopped.")


def parse(values: dict[str, Any], model: type[T]) -> T:
    """A capability that is not the stock one may send anything."""
    try:
        return msgspec.convert(values, model)
    except msgspec.ValidationError as error:
        raise InvalidRequestError(f"The handler's arguments are wrong: {error}.") from None


async def send_output(task: TaskContext, output: Output) -> None:
    for stream, data in output:
        await task.send({"stream": stream}, payload=data)


async def next_input(task: TaskContext) -> bytes | dict[str, Any] | None:
    """The next bytes or control message, or None at the clean end of input."""
    try:
        message = await task.recv()
    except TaskStreamClosedError:
        raise InputLostError from None
    if message.data.get("lost"):
        raise InputLostError
    if message.data.get("end"):
        return None
    return await message.payload.load() if message.payload else message.data


async def relay(
    child: Child,
    emit: Emit,
    feed: Coroutine[Any, Any, None] | None,
    handover_log: Callable[[], Path | None] = lambda: None,
) -> Output:
    """Run a child to its end, and return the last of its output, which was not emitted.

    If this is cancelled, or `feed` raises, the child is stopped while its input is still open:
    it must not take that for the end of its input. If `handover_log` gives a path by then, the
    child is left running instead.
    """
    emitting = asyncio.Lock()
    with closing(child):
        # A task of its own, so that a cancel cannot drop output that is waiting for room.
        reading = asyncio.create_task(_read_to_exit(child, emit, emitting))
        feeding = asyncio.create_task(feed) if feed else None
        try:
            if feeding:
                await asyncio.wait((reading, feeding), return_when=asyncio.FIRST_COMPLETED)
                if feeding.done() and child.exit_code is None:
                    feeding.result()
            return await asyncio.shield(reading)
        except BaseException as error:
            log, running = handover_log(), child.exit_code is None
            note = child.hand_over(log) if log and running else None
            if note:
                error.add_note(note)
            elif running or not log:
                await child.stop(KILL_AFTER_SECONDS)
            with suppress(TimeoutError, TaskStreamClosedError):
                async with asyncio.timeout(_LAST_OUTPUT_SECONDS):
                    await (emitting.acquire() if note else emit(await reading + child.read()))
            raise
        finally:
            reading.cancel()
            if feeding and not feeding.cancel():
                feeding.exception()  # Of no interest by now, and asyncio would log it.


async def _read_to_exit(child: Child, emit: Emit, emitting: asyncio.Lock) -> Output:
    await child.wait_for_exit(GATHER_SECONDS)
    while child.exit_code is None:
        if not (output := child.read()):
            await child.wait_for_output()
            continue
        async with emitting:
            await emit(output)
        is_bulk = any(len(data) >= BULK for _, data in output)
        await child.wait_for_exit(0 if is_bulk else GATHER_SECONDS)
    return await _drain(child)


async def _drain(child: Child) -> Output:
    """Sends nothing meanwhile, so that a slow reader cannot use up the time."""
    loop = asyncio.get_running_loop()
    deadline = loop.time() + DRAIN_SECONDS
    rest: dict[str, bytearray] = {}
    while True:
        left = deadline - loop.time()
        for stream, data in (output := child.read()):
            rest.setdefault(stream, bytearray()).extend(data)
        if child.output_ended or left <= 0 or sum(map(len, rest.values())) >= DRAIN_LIMIT:
            break
        await (asyncio.sleep(0) if output else child.wait_for_output(left))
    return [(stream, bytes(data)) for stream, data in rest.items()]
