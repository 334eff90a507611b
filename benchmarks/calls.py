"""Samples of small calls: through a warm client, or as a whole command-line process."""

import json
import subprocess
from statistics import median

from benchmarks.errors import expect
from benchmarks.processes import CHECKOUT, run


class WarmClient:
    """Drives one module of `benchmarks.clients`, which does its own timing."""

    def __init__(self, workspace, python, name, *arguments, enter=()):
        self.seconds = workspace.scale.call_seconds
        self.worker = workspace.start(
            f"{name}-client",
            *(*enter, python, "-m", f"benchmarks.clients.{name}", *arguments),
            cwd=CHECKOUT,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _repeat(self, action, arguments, in_flight, seconds):
        request = {
            "action": action,
            "arguments": arguments,
            "in_flight": in_flight,
            "seconds": seconds,
        }
        try:
            print(json.dumps(request), file=self.worker.process.stdin, flush=True)
            return json.loads(self.worker.process.stdout.readline())
        except (BrokenPipeError, json.JSONDecodeError):
            raise self.worker.failure(f"failed at {action}") from None

    def once(self, action, **arguments):
        """Return the seconds that one call took, and its result."""
        reply = self._repeat(action, arguments, in_flight=1, seconds=0)
        return reply["latencies"][0], reply["result"]

    def span(self, action):
        """When one call began and ended, by `perf_counter`, which Linux's processes share."""
        reply = self._repeat(action, {}, in_flight=1, seconds=0)
        return reply["started"], reply["started"] + reply["latencies"][0]

    def milliseconds(self, action, **arguments):
        return median(self._repeat(action, arguments, 1, self.seconds)["latencies"]) * 1000

    def per_second(self, action, in_flight):
        reply = self._repeat(action, {}, in_flight, self.seconds)
        return len(reply["latencies"]) / reply["seconds"]


def process_milliseconds(workspace, *command, prints="hi\n", **options):
    times = []
    while sum(times) < workspace.scale.call_seconds:
        seconds, output = run(*command, **options)
        expect(f"The output of {command[0]}", output, prints)
        times.append(seconds)
    return median(times) * 1000
