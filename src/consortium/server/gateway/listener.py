"""Accepts agents' connections, and routes each to enrolment or to a link."""

import asyncio
import logging
import socket
import ssl
from collections.abc import Callable
from functools import partial
from typing import Any

from picows import WSListener, WSUpgradeRequest, WSUpgradeResponseWithListener

from consortium.errors import ConflictError, ConsortiumError, LimitError, ProtocolError
from consortium.link.socket import CONNECT_SECONDS, MessageSocket, heartbeat_options
from consortium.protocol import messages
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.limits import KIB, MAX_FRAME
from consortium.protocol.messages import ENROL_PATH, LINK_PATH, Enrol, Refusal
from consortium.server.certificates.authority import Authority
from consortium.server.certificates.credential import Credential
from consortium.server.certificates.renewal import Renewals
from consortium.server.cluster import errands
from consortium.server.fleet.invites import Invites
from consortium.server.gateway.agent_link import AgentLink
from consortium.server.gateway.pacing import accept_paced
from consortium.server.handshake import check_version, refuse, websocket_protocol
from consortium.server.tasks.dispatcher import Dispatcher

MAX_ENROLLING = 256
"""Connections that have shown no certificate, at one time."""
MAX_ENROLMENT_FRAME = 16 * KIB

log = logging.getLogger("consortium.gateway")


class _Doorway(asyncio.Protocol):
    """picows fixes a frame's limit when it is made, so it is made once TLS has shown the peer."""

    def __init__(self, make_protocol: Callable[[bytes | None], asyncio.BaseProtocol]) -> None:
        self._make_protocol = make_protocol

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        protocol = self._make_protocol(transport.get_extra_info("ssl_object").getpeercert(True))
        transport.set_protocol(protocol)
        protocol.connection_made(transport)


class _Enrolment(MessageSocket):
    decoder = FrameDecoder(Enrol)

    def __init__(self, gateway: "Gateway") -> None:
        super().__init__()
        self._gateway = gateway
        self._asked = False

    def on_open(self) -> None:
        self._gateway.enrolling.add(self)
        self._timer = self._loop.call_later(CONNECT_SECONDS, self.abort)
        self.send(messages.Authority(self._gateway.authority.trusted_pems))

    def on_message(self, message: Any) -> None:
        if self._asked:
            raise ProtocolError("one connection enrols one agent")
        self._asked = True
        self._gateway.dispatcher.chore(self._answer(message))

    def on_closed(self) -> None:
        self._gateway.enrolling.discard(self)
        self._timer.cancel()

    async def _answer(self, request: Enrol) -> None:
        try:
            if node := self._gateway.dispatcher.resources.node:
                enrolled = await node.ask_leader(errands.Redeem(request, self.peer))
            else:
                enrolled = await self._gateway.invites.redeem(request, self.peer)
        except ConsortiumError as error:
            self.send(Refusal(error.code, str(error)))
        else:
            log.info("%s has enrolled.", enrolled.name)
            self.send(enrolled)
        self.close()


class Gateway:
    _accepting: asyncio.Task[None]

    def __init__(
        self,
        dispatcher: Dispatcher,
        invites: Invites,
        authority: Authority,
        renewals: Renewals,
    ) -> None:
        self.dispatcher = dispatcher
        self.invites = invites
        self.authority = authority
        self._renewals = renewals
        self.enrolling: set[MessageSocket] = set()
        self._links: set[MessageSocket] = set()

    async def listen(self, listener: socket.socket, context: ssl.SSLContext) -> None:
        heartbeat = heartbeat_options(self.dispatcher.resources.limits.heartbeat)

        def make_protocol(certificate: bytes | None) -> Any:
            limit = MAX_FRAME if certificate else MAX_ENROLMENT_FRAME
            return websocket_protocol(partial(self._route, certificate), 4 * KIB, heartbeat, limit)

        protocol = partial(_Doorway, make_protocol)
        self._accepting = asyncio.create_task(accept_paced(listener, context, protocol))

    def close(self) -> None:
        self._accepting.cancel()
        self.drop_connections()

    def drop_connections(self) -> None:
        for link in [*self._links, *self.enrolling]:
            link.abort()

    def _route(
        self, certificate: bytes | None, request: WSUpgradeRequest
    ) -> WSListener | WSUpgradeResponseWithListener | None:
        if self.dispatcher.resources.stopping:
            return None
        try:
            check_version(request)
            if node := self.dispatcher.resources.node:
                node.require_lease()
            if request.path == LINK_PATH.encode():
                return AgentLink(self.dispatcher, self._links, self._renewals)
            if request.path != ENROL_PATH.encode():
                raise ProtocolError("This port is for agents. The API has a port of its own.")
            if len(self.enrolling) >= MAX_ENROLLING:
                raise LimitError("Too many hosts are enrolling at once. Try again shortly.")
        except ConsortiumError as error:
            if certificate and isinstance(error, ConflictError):
                self._note_incompatible(Credential.from_der(certificate), error)
            return refuse(error)
        return _Enrolment(self)

    def _note_incompatible(self, shown: Credential, error: ConflictError) -> None:
        roster = self.dispatcher.resources.roster
        member = roster.by_id.get(shown.agent_id)
        if member and member.key_id == shown.key_id:
            roster.flag(member, f"The agent {member.name} is refused. {error}")
