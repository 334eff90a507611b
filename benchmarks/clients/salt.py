"""Salt's LocalClient. Arguments: the master's configuration file, and the name of a minion."""

import asyncio
import sys
from concurrent.futures import ThreadPoolExecutor

from salt.client import LocalClient

from benchmarks.clients.timing import require, serve

TIMEOUT_SECONDS = 120


class Clients:
    """A LocalClient blocks and is bound to its thread, so each job in flight has one of both."""

    def __init__(self, config):
        self.config = config
        self.idle = []

    async def cmd(self, target, function, *arguments, timeout=TIMEOUT_SECONDS):
        call = asyncio.get_running_loop().run_in_executor
        if self.idle:
            thread, client = self.idle.pop()
        else:
            thread = ThreadPoolExecutor(1)
            client = await call(thread, LocalClient, self.config)
        replies = await call(thread, client.cmd, target, function, arguments, timeout)
        self.idle.append((thread, client))
        return replies


async def main(config, host):
    clients = Clients(config)

    async def answering(target):
        replies = await clients.cmd(target, "test.ping", timeout=2)
        return sum(reply is True for reply in replies.values())

    async def ping():
        replies = await clients.cmd(host, "test.ping")
        require(replies == {host: True}, replies)

    async def echo():
        replies = await clients.cmd(host, "cmd.run", "echo hi")
        require(replies == {host: "hi"}, replies)

    async def fleet(target, hosts):
        replies = await clients.cmd(target, "cmd.run", "echo hi")
        require(list(replies.values()) == ["hi"] * hosts, replies)

    async def download(source):
        replies = await clients.cmd(host, "cp.push", source)
        require(replies == {host: True}, replies)

    await serve(answering, ping, echo, fleet, download)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
