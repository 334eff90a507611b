"""Many real agents in one process: `python -m benchmarks.crowd FOLDER FIRST COUNT INVITE`.

Each enrols like any other, and has its own key, certificate, folder, policy, journal, activity
log, TLS connection and runtime. They share the process, its event loop, the table of handlers,
and the thread that syncs their journals.
"""

import asyncio
import logging
import sys
from pathlib import Path

from consortium.agent.enrolment import enrol
from consortium.agent.policy import write_policy
from consortium.agent.registry import HandlerRegistry
from consortium.agent.service import AgentService
from consortium.protocol.invites import Invite
from consortium.support import eventloop
from consortium.support.command_line import set_up_logging
from consortium.support.system.open_files import raise_descriptor_limit
from consortium.support.worker import Worker

ENROLLING_AT_ONCE = 4
LONGEST_LIFE_SECONDS = 3600


async def serve(parent, names, invite):
    handlers, worker, waiting = HandlerRegistry(), Worker("journals"), iter(names)

    async def enrol_and_start():
        for name in waiting:
            await enrol(parent / name, invite, name)
            write_policy(parent / name, [])
            group.create_task(AgentService(parent / name, handlers, journal_worker=worker).run())

    # On its own host, an agent's collector would not walk a thousand other agents.
    eventloop.collect_seldom()
    async with asyncio.timeout(LONGEST_LIFE_SECONDS), asyncio.TaskGroup() as group:
        await asyncio.gather(*(enrol_and_start() for _ in range(ENROLLING_AT_ONCE)))


if __name__ == "__main__":
    folder, first, count, token = sys.argv[1:]
    raise_descriptor_limit()
    set_up_logging(logging.ERROR)
    numbers = range(int(first), int(first) + int(count))
    eventloop.run(serve(Path(folder), [f"host-{n:05}" for n in numbers], Invite.decode(token)))
