"""What a monitoring system asks of the server: its metrics, and whether it can take work.

Metrics are read off the server's parts at each scrape. No label holds a name that a user or a
host chose, so the number of series is fixed.
"""

import asyncio
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from consortium import __version__
from consortium.errors import ConsortiumError
from consortium.protocol.states import TaskState
from consortium.server.store import statements
from consortium.server.tasks.dispatcher import Dispatcher

if TYPE_CHECKING:
    from prometheus_client import Metric

PROBE_INTERVAL = 1.0
"""Anyone may ask for readiness, so one answer serves all who ask within this time."""
PROBE_PATIENCE = 3.0
_TICK_SECONDS = 0.25
_SIZE_SECONDS = 1.0


class Monitoring:
    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher = dispatcher
        self._resources = dispatcher.resources
        self._probe: asyncio.Task[bool] | None = None
        self._probed_at = 0.0
        self._loop_delay = 0.0
        self._store_bytes = 0

    async def watch_loop(self) -> None:
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            self._loop_delay += max(0, time.monotonic() - due)

    async def is_ready(self) -> bool:
        if (node := self._resources.node) and (node.drain.in_force or not node.lease.is_good):
            return False
        now = time.monotonic()
        if self._probe is None or (self._probe.done() and now - self._probed_at > PROBE_INTERVAL):
            self._probe, self._probed_at = asyncio.create_task(self._can_store()), now
        done, _ = await asyncio.wait([self._probe], timeout=PROBE_PATIENCE)
        return bool(done) and done.pop().result() and not self._resources.stopping

    async def _can_store(self) -> bool:
        try:
            self._resources.disk.claim()
            row = {"id": 1, "at": time.time()}
            await self._resources.database.writer.commit((statements.SAVE_PROBE, row))
        except (ConsortiumError, OSError):
            return False
        return True

    async def metrics(self, *_: object) -> str:
        # Imported here, so that a server which nobody scrapes does without its memory.
        from prometheus_client import generate_latest

        # A scrape matters most while the database is lost.
        with suppress(TimeoutError):
            async with asyncio.timeout(_SIZE_SECONDS):
                self._store_bytes = await self._resources.database.size()
        return generate_latest(self).decode()

    def collect(self) -> Iterator["Metric"]:
        from prometheus_client import PROCESS_COLLECTOR
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        def metric(name: str, text: str, value: float | dict[str, int], by: str = "") -> "Metric":
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"consortium_{name}", text, labels=[by] if by else [])
            for label, number in value.items() if isinstance(value, dict) else [("", value)]:
                family.add_metric([label] if by else [], number)
            return family

        resources, dispatcher = self._resources, self._dispatcher
        members, space = resources.roster.by_id.values(), resources.artifacts.space
        online = sum(member.online for member in members)
        agents = {"online": online, "offline": len(members) - online}
        states = Counter(run.heading.state for run in dispatcher.runs.values())
        unfinished = {each.value: states[each] for each in TaskState if not each.is_final}
        ended = {each.value: dispatcher.ended[each] for each in TaskState if each.is_final}
        problems, database = len(resources.catalogue.problems), resources.database
        yield metric("build_info", "The server's version.", {__version__: 1}, "version")
        yield metric("agents", "Enrolled agents.", agents, "status")
        yield metric("tasks", "Unfinished tasks.", unfinished, "state")
        yield metric("tasks_ended_total", "Tasks that have ended.", ended, "state")
        yield metric("task_seconds_total", "From submission to end.", dispatcher.task_seconds)
        yield metric("capability_problems", "Capability files that did not load.", problems)
        yield metric("store_failing", "1 if the last commit failed.", database.writer.failing)
        yield metric("store_bytes", "The database's size.", self._store_bytes)
        yield metric("artifact_bytes", "What artifacts take.", space.used)
        yield metric("artifact_limit_bytes", "What artifacts may take.", space.limit)
        yield metric("loop_delay_seconds_total", "How late the event loop ran.", self._loop_delay)
        yield from PROCESS_COLLECTOR.collect()
