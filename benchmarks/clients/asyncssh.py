"""asyncssh on one open connection. Argument: an OpenSSH client configuration file, and a host."""

import asyncio
import sys

import asyncssh

from benchmarks.clients.timing import require, serve


async def main(config, host):
    async def ping():
        await connection.run("true", check=True)

    async def echo():
        done = await connection.run("echo hi", check=True)
        require(done.stdout == "hi\n", done)

    async with asyncssh.connect(host, config=[config]) as connection:
        await serve(ping, echo)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
