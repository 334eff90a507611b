"""The latency of `ping` while one very large stream fills the same link."""

import math
import signal
import time
from statistics import median

PING_PAUSE_SECONDS = 0.01
# A slow reader is suspended for this part of every second, as by a pager or a busy disk.
STALLED_SHARE = 0.75


def ping_while_reading(client, reader, slow):
    milliseconds = []
    started = time.monotonic()
    while not milliseconds or reader.process.poll() is None:
        if slow:
            reading = (time.monotonic() - started) % 1 < 1 - STALLED_SHARE
            reader.process.send_signal(signal.SIGCONT if reading else signal.SIGSTOP)
        seconds, _ = client.once("ping")
        milliseconds.append(seconds * 1000)
        time.sleep(PING_PAUSE_SECONDS)
    if reader.process.returncode:
        raise reader.failure(f"exited {reader.process.returncode}")
    milliseconds.sort()
    return {
        "median": median(milliseconds),
        "p99": milliseconds[math.ceil(len(milliseconds) * 0.99) - 1],
        "max": milliseconds[-1],
    }
