"""The calls about the nodes of a cluster. A lone server has none."""

from consortium.errors import NotFoundError
from consortium.protocol import calls, records
from consortium.server.access.caller import Caller
from consortium.server.tasks.resources import Resources


async def list_nodes(resources: Resources, *_: object) -> list[records.Node]:
    return resources.node.follower.records() if resources.node else []


async def drain_node(resources: Resources, caller: Caller, call: calls.DrainNode) -> records.Node:
    if resources.node is None:
        raise NotFoundError("This server is no node of a cluster, so its agents cannot move.")
    return await resources.node.drain.perform(caller.name, call.timeout)
