"""What a node does for the others: their errands and, once it is the oldest, leading."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import time
from typing import Any

from msgspec.structs import astuple

from consortium.errors import ConsortiumError
from consortium.protocol.messages import Enrolled
from consortium.server.access.sign_in import SignIns
from consortium.server.cluster import errands
from consortium.server.cluster.common import ADMIN_TOKEN
from consortium.server.cluster.crews import count_ends
from consortium.server.cluster.node import Node
from consortium.server.cluster.peers import ENDS
from consortium.server.fleet.invites import Invites
from consortium.server.jobs.service import Jobs
from consortium.server.reloading import reload_here
from consortium.server.retention import InUse
from consortium.server.store import statements
from consortium.support.futures import see_through

ORPHAN_SECONDS = 2.0
_UPLOADS_RETRY_SECONDS = 10.0

Step = Callable[[], Awaitable[None]]

log = logging.getLogger("consortium.cluster")


class Duties:
    def __init__(self, node: Node, invites: Invites, sign_ins: SignIns) -> None:
        self._node = node
        self._invites = invites
        self._one_token_at_a_time = asyncio.Lock()
        self._of_any_node: dict[type, Callable[[Any], Awaitable[Any]]] = {
            errands.Relay: node.router.answer,
            errands.HandOver: node.holding.hand_over,
            errands.GetGrowing: node.artifacts.get_for_another,
            errands.ReadGrowing: node.artifacts.read_for_another,
            errands.CatchUp: lambda _: node.catch_up(),
            errands.NameIdsInUse: self._name_ids_in_use,
            errands.Reload: lambda errand: reload_here(node.resources, errand.actor),
        }
        self._of_the_leader: dict[type, Callable[[Any], Awaitable[Any]]] = {
            errands.Redeem: self._redeem,
            errands.SignIn: lambda errand: sign_ins.sign_in(*astuple(errand)),
            errands.GetAdminToken: self._admin_token,
        }

    async def serve(self, errand: errands.Errand[Any]) -> Any:
        if work := self._of_any_node.get(type(errand)):
            return await work(errand)
        await self._node.router.require_here(self._node.leader)
        # What is stored must also be put in force, even if the asker leaves.
        result = await see_through(self._of_the_leader[type(errand)](errand))
        await self._node.announce()
        return result

    async def lead(self, take_over: Step, take_over_storage: Step, jobs: Jobs) -> None:
        node = self._node
        await node.follower.is_oldest.wait()
        await take_over()
        node.leading.set()
        log.info("This node leads the cluster.")
        node.vital(self._care_for_orphans())
        # Apart, since it needs the bucket, and a revocation must not wait for that.
        node.vital(self._keep_uploads(take_over_storage))
        while True:
            await node.until_woken(ENDS)
            while await count_ends(node, jobs.live):
                pass

    async def _keep_uploads(self, take_over: Step) -> None:
        while not self._node.keeping_uploads.is_set():
            try:
                await take_over()
                self._node.keeping_uploads.set()
            except ConsortiumError as error:  # Any other leader would meet it too.
                log.warning("Uploads wait. %s", error)
                await asyncio.sleep(_UPLOADS_RETRY_SECONDS)

    async def _care_for_orphans(self) -> None:
        node, writer = self._node, self._node.resources.database.writer
        members: set[int] = set()
        while True:
            node.holding.orphans_due.clear()
            if members != (members := set(node.follower.members)):
                writer.write(statements.UNLINK_ORPHANS, {"now": time()})
            await node.holding.adopt_orphans()
            with suppress(TimeoutError):
                async with asyncio.timeout(ORPHAN_SECONDS):
                    await node.holding.orphans_due.wait()

    async def _redeem(self, errand: errands.Redeem) -> Enrolled:
        return await self._invites.redeem(errand.request, errand.address)

    async def _name_ids_in_use(self, _: errands.NameIdsInUse) -> set[str]:
        in_use = InUse(self._node.dispatcher)
        in_use.look_here()
        return in_use.ids

    async def _admin_token(self, errand: errands.GetAdminToken) -> str:
        resources, common = self._node.resources, self._node.common
        async with self._one_token_at_a_time:
            token = await resources.directory.admin_token(common.admin_token or errand.kept)
            if token != common.admin_token:
                await resources.database.writer.commit(common.saving(ADMIN_TOKEN, token.encode()))
                common.admin_token = token
                if common.on_change:
                    common.on_change()
        return token
