"""Three nodes with their services, and clients that outlast a database that is down."""

import asyncio
import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

from consortium.client import AsyncClient
from consortium.client.connection import RECONNECT_SECONDS, Connection
from consortium.errors import NotFoundError, UnreachableError
from consortium.protocol.calls import Call, Submit
from soak import breaks
from soak.rig import LIMITS, PLUGINS, SERVING, Rig
from tests.cluster import cluster_with_services

NODES = 3
LEASE_SECONDS = 6
_MOVE_SECONDS = 0.5
_RETRY_SECONDS = 0.25

T = TypeVar("T")


class _InsistentConnection(Connection):
    """Repeats a refused call with the same key, since an earlier try may have been accepted."""

    async def call(self, call: Call[T]) -> T:
        repeated = False
        while True:
            try:
                return await super().call(call)
            except NotFoundError:
                if call.removes and repeated:
                    return None
                raise
            except UnreachableError:
                repeated = True
                if isinstance(call, Submit):
                    call.first_try = False
                await asyncio.sleep(_RETRY_SECONDS)


class _InsistentClient(AsyncClient):
    def __init__(self, profile) -> None:
        super().__init__(profile, connection=_InsistentConnection(profile, RECONNECT_SECONDS))


class ClusterRig(Rig):
    def __init__(self, stack: ExitStack, folder: Path, agents: int, broken: Sequence[str]) -> None:
        cluster = stack.enter_context(cluster_with_services(folder))
        cluster.env |= breaks.environment(folder, broken)
        nodes = cluster.start_nodes(
            NODES,
            *("--capabilities", PLUGINS / "capabilities"),
            limits={**LIMITS, "lease": LEASE_SECONDS},
            proxied=("agents", "api"),
        )
        links, apis = ([node.proxies[side] for node in nodes] for side in ("agents", "api"))
        super().__init__(cluster, nodes, links, apis, agents)

    def clients(self) -> list[AsyncClient]:
        """Each knows all nodes, and begins with a different one."""
        nodes = self.servers
        orders = [[*nodes[first:], *nodes[:first]] for first in range(NODES)]
        return [_InsistentClient(self.fleet.profile_for(*order)) for order in orders]

    @contextmanager
    def moving(self) -> Iterator[None]:
        """Agents may change nodes meanwhile, which a task takes as a restart of its server."""
        self._lives[SERVING] += 1
        yield
        self._lives[SERVING] += 1

    async def cut_link(self, chance: random.Random) -> None:
        with self.moving():
            await super().cut_link(chance)
            await asyncio.sleep(_MOVE_SECONDS)
