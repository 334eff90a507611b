"""The event loop that the long-running programs use."""

import asyncio
import gc
import signal
import sys
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

# A commit's thread needs the interpreter a dozen times. At the usual 5 ms a turn, a loop that is
# busy with a transfer would hold up every other task's commit for far longer than its sync.
_SWITCH_SECONDS = 0.0002
_ALLOCATIONS_PER_COLLECTION = 20_000

T = TypeVar("T")


def run(main: Coroutine[Any, Any, T]) -> T:
    sys.setswitchinterval(_SWITCH_SECONDS)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        task = runner.get_loop().create_task(main)
        while not task.done():
            # asyncio lets a `sys.exit()` in any task stop the loop. One in a task that a capability
            # or a handler started is only that task's exception.
            with suppress(SystemExit):
                runner.run(_outcome_of(task))
        return task.result()


def tasks_since(before: set[asyncio.Task[Any]]) -> list[asyncio.Task[Any]]:
    """Those that the program has started. `run` makes one of its own after each `sys.exit()`."""
    new, own = asyncio.all_tasks() - before, _outcome_of.__code__
    return [task for task in new if getattr(task.get_coro(), "cr_code", None) is not own]


async def _outcome_of(task: asyncio.Task[T]) -> T:
    return await task


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        loop = asyncio.new_event_loop()
    else:
        import uvloop

        loop = uvloop.new_event_loop()
    loop.set_exception_handler(report_fault)
    return loop


def report_fault(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    # aiofastnet passes the class itself when a peer hangs up in the middle of a TLS handshake.
    if context.get("exception") is not ConnectionResetError:
        loop.default_exception_handler(context)


def collect_seldom() -> None:
    """For a process with many links, once it has started: each collection walks all of them."""
    gc.freeze()
    gc.set_threshold(_ALLOCATIONS_PER_COLLECTION)


def on_stop_signal(
    callback: Callable[[], object], on_terminate: Callable[[], object] | None = None
) -> None:
    """Call back, in the running loop, at each SIGINT or SIGTERM; the second may have its own."""
    loop = asyncio.get_running_loop()
    callbacks = {signal.SIGINT: callback, signal.SIGTERM: on_terminate or callback}
    for number in callbacks:
        if sys.platform == "win32":
            signal.signal(
                number, lambda n, _: loop.call_soon_threadsafe(callbacks[signal.Signals(n)])
            )
        else:
            loop.add_signal_handler(number, callbacks[number])
