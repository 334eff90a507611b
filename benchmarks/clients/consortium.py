"""Our SDK. Arguments: a profile, and the name of an agent."""

import sys

from benchmarks.clients.timing import require, serve
from consortium.client import AsyncClient
from consortium.support import eventloop


def said_hi(task):
    return task.state == "succeeded" and task.data["stdout"] == "hi\n"


async def main(profile, host):
    async def ping():
        task = await client.run(host, "ping")
        require(task.state == "succeeded", task)

    async def echo():
        task = await client.run(host, "exec", {"command": "echo hi"})
        require(said_hi(task), task)

    async def fleet(target, hosts):
        tasks = await client.run_many(target, "exec", {"command": "echo hi"})
        require(len(tasks) == hosts and all(map(said_hi, tasks)), tasks)

    async def download(source):
        task = await client.run(host, "download", {"source": source})
        require(task.state == "succeeded", task)
        return {"size": task.artifacts[0].size, "digest": task.artifacts[0].digest}

    async def delete(artifact):
        await client.delete_artifact(artifact)

    async with AsyncClient.from_profile(profile) as client:
        await serve(ping, echo, fleet, download, delete)


if __name__ == "__main__":
    eventloop.run(main(*sys.argv[1:]))
