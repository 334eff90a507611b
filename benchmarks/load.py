"""The latency of `ping` while one very large stream fills the same link."""

import math
import signal
import time
from statistics import median

from benchmarks.standstills import overlaps, watching_for_standstills

PING_PAUSE_SECONDS = 0.01
# A slow reader is suspended for this part of every second, as by a pager or a busy disk.
STALLED_SHARE = 0.75


def ping_while_reading(workspace, client, start_reader, slow):
    pings = []
    with watching_for_standstills(workspace) as standstills:
        reader, started = start_reader(), time.monotonic()
        while not pings or reader.process.poll() is None:
            if slow:
                reading = (time.monotonic() - started) % 1 < 1 - STALLED_SHARE
                reader.process.send_signal(signal.SIGCONT if reading else signal.SIGSTOP)
            pings.append(client.span("ping"))
            time.sleep(PING_PAUSE_SECONDS)
        seconds = time.monotonic() - started
    if reader.process.returncode:
        raise reader.failure(f"exited {reader.process.returncode}")
    waits = sorted(map(_milliseconds, pings))
    return {
        "speed": workspace.load.speed(seconds),
        "median": median(waits),
        "p99": waits[math.ceil(len(waits) * 0.99) - 1],
        "max": waits[-1],
        "standstill": max(map(_milliseconds, standstills), default=0),
        "own_max": max(
            _milliseconds(ping) - sum(map(_milliseconds, overlaps([ping], standstills)))
            for ping in pings
        ),
    }


def _milliseconds(span):
    start, end = span
    return (end - start) * 1000
