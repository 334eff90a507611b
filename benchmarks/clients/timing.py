"""The loop that times every warm client alike. Standard library only.

Each line of input asks for one action to be repeated; each line of output reports how it went.
"""

import asyncio
import json
import sys
import time


def require(condition, evidence):
    if not condition:
        raise RuntimeError(f"Wrong result: {evidence!r}")


async def repeat(action, arguments, in_flight, seconds):
    latencies = []

    async def caller():
        while True:
            before = time.perf_counter()
            result = await action(**arguments)
            after = time.perf_counter()
            latencies.append(after - before)
            if after - started >= seconds:
                return result

    started = time.perf_counter()
    results = await asyncio.gather(*(caller() for _ in range(in_flight)))
    elapsed = time.perf_counter() - started
    return {"seconds": elapsed, "latencies": latencies, "started": started, "result": results[0]}


async def serve(*actions):
    by_name = {action.__name__: action for action in actions}
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        request["action"] = by_name[request["action"]]
        print(json.dumps(await repeat(**request)), flush=True)
