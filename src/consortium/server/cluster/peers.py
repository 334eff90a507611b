"""The channels to all other nodes: over the bus where that works, and else through the database."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from sqlalchemy import select

from consortium.server.cluster.bus import Bus
from consortium.server.cluster.errands import Errand
from consortium.server.cluster.peer import PULSE_SECONDS, Peer
from consortium.server.moved import MovedError
from consortium.server.store import statements
from consortium.server.store.schema import mail
from consortium.server.tasks.resources import Resources
from consortium.support.signals import Signal, deadline_after

CHANGES, ENDS = "changes", "ends"
"""What a wake-up can be about: any shared row, or for the leader the end of a job's task."""
_MAIL_SECONDS = 0.02
"""How often the mail is read while some node is off the bus."""
_MAIL_AT_ONCE = 32
_SENDER_BYTES = 8

T = TypeVar("T")


class Peers:
    serve: Callable[[Errand[Any]], Awaitable[Any]]

    def __init__(
        self, resources: Resources, node_id: int, url: str | None, on_wake: Callable[[str], None]
    ) -> None:
        self.bus = Bus(url, node_id, resources.database.token, self._receive) if url else None
        self._node_id = node_id
        self._resources = resources
        self._database = resources.database
        self.on_wake = on_wake
        self._peers: dict[int, Peer] = {}
        self._posted = Signal()
        self._closed = False

    @property
    def bus_is_up(self) -> bool:
        return self.bus is not None and self.bus.is_up

    @property
    def all_on_bus(self) -> bool:
        return all(peer.on_bus for peer in self._peers.values())

    def update(self, tokens: Mapping[int, str]) -> None:
        """`tokens` has every node that is left, by id."""
        if self._closed:
            return
        for gone in self._peers.keys() - tokens.keys():
            self._peers.pop(gone).close()
        for new in tokens.keys() - self._peers.keys() - {self._node_id}:
            own, sealer = self._database.token, self._resources.sealer
            self._peers[new] = peer = Peer(self, sealer, own, new, tokens[new])
            peer.pulse()

    async def ask(self, node_id: int, errand: Errand[T]) -> T:
        if node_id == self._node_id:
            result: T = await self.serve(errand)
            return result
        if (peer := self._peers.get(node_id)) is None:
            raise MovedError
        return await peer.ask(errand)

    async def ask_all(self, errand: Errand[T]) -> list[T]:
        """This node too. It waits for a silent one until that has been fenced."""

        async def insist(node_id: int) -> list[T]:
            while node_id == self._node_id or node_id in self._peers:
                with suppress(MovedError):
                    return [await self.ask(node_id, errand)]
                await asyncio.sleep(_MAIL_SECONDS)
            return []

        answers = await asyncio.gather(*map(insist, [self._node_id, *self._peers]))
        return [answer for found in answers for answer in found]

    def wake(self, topic: str, only: int | None = None) -> None:
        for peer in self._peers.values():
            if only in (None, peer.id):
                peer.wake(topic)
        if only in (None, self._node_id):
            self.on_wake(topic)

    def post(self, peer: Peer, frame: bytes, *, by_bus: bool) -> None:
        if not by_bus:
            body = self._node_id.to_bytes(_SENDER_BYTES) + frame
            self._database.writer.write(statements.POST_MAIL, {"node": peer.id, "body": body})
            self._posted.notify()
        elif self.bus:
            self.bus.send(peer.token, frame)

    async def pulse(self) -> None:
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            for peer in self._peers.values():
                peer.pulse()

    async def read_mail(self) -> None:
        query = select(mail.c.id, mail.c.body).where(mail.c.node == self._node_id)
        query = query.order_by(mail.c.id).limit(_MAIL_AT_ONCE)
        while True:
            rows = await self._database.rows(query)
            for row in rows:
                self._receive(int.from_bytes(row.body[:_SENDER_BYTES]), row.body[_SENDER_BYTES:])
                self._database.writer.write(statements.DELETE_MAIL, {"where": row.id})
            if rows:
                await self._database.writer.synced()
            elif self.all_on_bus:
                with suppress(TimeoutError):
                    await self._posted.wait(deadline_after(PULSE_SECONDS))
            else:
                await asyncio.sleep(_MAIL_SECONDS)

    def close(self) -> None:
        self.update({})
        self._closed = True

    def _receive(self, sender: int, frame: bytes) -> None:
        if peer := self._peers.get(sender):
            peer.receive(frame)
