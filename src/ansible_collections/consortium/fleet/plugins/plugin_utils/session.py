"""A worker's link to the server, and the event loop that runs while a command does."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ansible_collections.consortium.fleet.plugins.plugin_utils.command import Command
from ansible_collections.consortium.fleet.plugins.plugin_utils.master import client_for
from consortium.client import Profile

# Ansible stops a worker with the first three, and ends a task's `timeout` with the alarm.
_STOP_SIGNALS = [signal.Signals[name] for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGALRM")]


class Session:
    def __init__(self, profile: str | None, reconnect_for: float) -> None:
        self._reconnect_for = reconnect_for
        self._client = client_for(Profile.load(profile), reconnect_for)
        self._runner = asyncio.Runner()

    def run(self, command: Command) -> tuple[int, bytes]:
        loop = self._runner.get_loop()
        running = loop.create_task(command.run(self._client, self._reconnect_for))
        with _deferring_signals(lambda: loop.call_soon_threadsafe(running.cancel)):
            return loop.run_until_complete(running)

    def close(self) -> None:
        with self._runner:
            self._runner.run(self._client.close())


# These belong to the worker. Within a loop, Ansible drops connections without closing them.
_sessions: dict[tuple[str | None, float], Session] = {}


def session_for(profile: str | None, reconnect_for: float) -> Session:
    if (profile, reconnect_for) not in _sessions:
        _sessions[profile, reconnect_for] = Session(profile, reconnect_for)
    return _sessions[profile, reconnect_for]


def close_sessions() -> None:
    while _sessions:
        _sessions.popitem()[1].close()


@contextmanager
def _deferring_signals(on_first: Callable[[], object]) -> Iterator[None]:
    """Ansible's handlers end the worker on the spot, before it could cancel its task."""
    caught: list[int] = []

    def note(number: int, _: object) -> None:
        if not caught:
            on_first()
        caught.append(number)

    heeded = [number for number in _STOP_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    handlers = {number: signal.signal(number, note) for number in heeded}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for each in caught:
            signal.raise_signal(each)
