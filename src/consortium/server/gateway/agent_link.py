"""One agent's connection. Its certificate says who it is, and so whose tasks it can speak of."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

from picows import WSFrame, WSMsgType, WSTransport

from consortium.errors import AuthenticationError, ConflictError, ConsortiumError, ProtocolError
from consortium.framework.agents import SupportedOS
from consortium.link.socket import CONNECT_SECONDS, MessageSocket
from consortium.protocol.data import DataError, decode_data
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.messages import (
    End,
    Flow,
    FromAgent,
    Hello,
    Item,
    Message,
    Piece,
    Refusal,
    Renewed,
    Status,
    Welcome,
)
from consortium.server.certificates.credential import Credential
from consortium.server.certificates.renewal import Renewals
from consortium.server.fleet.roster import Report, Roster
from consortium.server.tasks.dispatcher import Dispatcher
from consortium.server.tasks.lane import Lane
from consortium.support.display import printable

PROBE_SECONDS = 3.0
"""How long a link has to show that it is alive when another claims its identity."""

log = logging.getLogger("consortium.gateway")


class AgentLink(MessageSocket):
    decoder = FrameDecoder(FromAgent)
    _lane: Lane
    _credential: Credential

    def __init__(
        self, dispatcher: Dispatcher, links: set[MessageSocket], renewals: Renewals
    ) -> None:
        super().__init__()
        self.heartbeat = dispatcher.resources.limits.heartbeat
        self._dispatcher = dispatcher
        self._roster = dispatcher.resources.roster
        self._links = links
        self._renewals = renewals
        self._dispatch: dict[type, Callable[[Any], None]] = {}
        self._hello_timer: asyncio.TimerHandle | None = None
        self._probe: asyncio.Event | None = None

    def on_open(self) -> None:
        assert self.transport
        self._links.add(self)
        tcp = self.transport.underlying_transport
        der = tcp.get_extra_info("ssl_object").getpeercert(True)
        shown = Credential.from_der(der) if der else None
        member = self._roster.by_id.get(shown.agent_id) if shown else None
        # The key is pinned, so that a stolen CA key is not enough to pose as an agent.
        if not (shown and member and member.key_id == shown.key_id):
            self._refuse(_not_enrolled())
        elif error := self._renewals.refusal(member, shown):
            self._refuse(error)
        else:
            self._credential = shown
            self._lane = self._dispatcher.lane(member)
            self._dispatch = {Hello: self._on_hello}
            self._hello_timer = self._loop.call_later(CONNECT_SECONDS, self.abort)

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        if self._probe:
            self._probe.set()
        super().on_ws_frame(transport, frame)

    def on_message(self, message: Any) -> None:
        if (receive := self._dispatch.get(type(message))) is None:
            raise ProtocolError(f"a {type(message).__name__} message came out of turn")
        receive(message)

    def on_closed(self) -> None:
        self._links.discard(self)
        self._renewals.forget(self)
        if self._hello_timer:
            self._hello_timer.cancel()
        if self._probe:
            self._probe.set()
        if not self._dispatch:
            return
        member = self._lane.member
        if self.fault:
            log.warning("Dropped the link of %s: %s", member.name, printable(self.fault))
        if self._lane.link is self and not self._dispatcher.resources.stopping:
            self._lane.disconnect()
            self._roster.see(member, online=False)
            log.info("%s is offline.", member.name, extra={"agent": member.name})

    async def is_alive(self) -> bool:
        if self.transport is None:
            return False
        self._probe = probe = self._probe or asyncio.Event()
        self.transport.send_ping(b"probe")
        try:
            async with asyncio.timeout(PROBE_SECONDS):
                await probe.wait()
        except TimeoutError:
            return False
        finally:
            self._probe = None
        return self.transport is not None

    def is_user_specific_pong(self, frame: WSFrame) -> bool:
        # Leaves the answer to a probe for `on_ws_frame`; the heartbeat's own has no payload.
        return frame.msg_type == WSMsgType.PONG and not frame.payload_size

    def _on_hello(self, hello: Hello) -> None:
        try:
            facts = decode_data(hello.facts)
        except DataError as error:
            raise ProtocolError(f"its hello is malformed: {error}") from None
        os = hello.os if hello.os in SupportedOS.__members__ else SupportedOS.ANY.value
        report = Report(hello.instance, hello.version, os, hello.is_admin, facts)
        self._dispatch = {Status: lambda status: setattr(hello, "status", status)}
        contested = self._lane.link and self._lane.member.report.instance != hello.instance
        if contested or self._dispatcher.resources.node:
            self._dispatcher.chore(self._contest(hello, report))
        else:
            self._take_over(hello, report)

    async def _contest(self, hello: Hello, report: Report) -> None:
        """Another link, or another node, may hold this agent."""
        node, lane = self._dispatcher.resources.node, self._lane
        try:
            while self.transport:
                # A dial that was given up must not take the agent from where it has gone since.
                held = node is None or await node.holding.acquire(lane, hello.instance, self.peer)
                if not (held and self.transport):
                    continue
                await make_way(self._roster, lane, hello.instance, self.peer)
                if self.transport and (node is None or lane.member.id in node.holding.held):
                    return self._take_over(hello, report)
        except ProtocolError as error:
            self.close(str(error))
        except ConsortiumError as error:
            self._refuse(error)

    def _take_over(self, hello: Hello, report: Report) -> None:
        lane, member = self._lane, self._lane.member
        if member.id not in self._roster.by_id:
            return self._refuse(_not_enrolled())
        if lane.link:
            lane.link.abort()
        if self._hello_timer:
            self._hello_timer.cancel()
        self._dispatch = {
            Message: self._on_item,
            Piece: self._on_item,
            End: self._on_item,
            Flow: self._on_flow,
            Status: self._on_status,
            Renewed: lambda reply: self._renewals.on_renewed(self, reply),
        }
        report.allowed, report.paused = hello.status.allowed, hello.status.paused
        same_process = member.report.instance == hello.instance
        report.launches_before = (
            member.report.launches_before if same_process else member.last_launch
        )
        if report.version != member.report.version:
            self._roster.flag(member, None)
        member.report = report
        self._roster.see(member, online=True)
        log.info("%s is online, from %s.", member.name, self.peer, extra={"agent": member.name})
        self._renewals.watch(self, member, self._credential)
        self.send(Welcome(self.heartbeat))
        return self._dispatcher.connect(lane, self, hello)

    def _on_item(self, item: Item) -> None:
        # A line that has just ended here may still have items on their way.
        if (line := self._lane.lines.get(item.number)) and line.socket is self:
            line.on_item(item)

    def _on_flow(self, flow: Flow) -> None:
        if (line := self._lane.lines.get(flow.number)) and line.socket is self:
            line.on_flow(flow)

    def _on_status(self, status: Status) -> None:
        report = self._lane.member.report
        report.allowed, report.paused = status.allowed, status.paused
        self._roster.see(self._lane.member, online=True)
        self._lane.set_accepting(status.accepting)

    def _refuse(self, error: ConsortiumError) -> None:
        self.send(Refusal(error.code, str(error)))
        self.close()


async def make_way(roster: Roster, lane: Lane, instance: str, address: str) -> None:
    """End the lane's link for a newer one. If it is alive and another process's, one is a clone."""
    member = lane.member
    while isinstance(holder := lane.link, AgentLink):
        if member.report.instance != instance and await holder.is_alive():
            conflict = (
                f"Two machines use the identity of {member.name}: {holder.peer}, which keeps "
                f"it, and {address}. On the copy, run `consortium-agent leave` and enrol "
                "it under a name of its own."
            )
            roster.flag(member, conflict)
            raise ConflictError(conflict)
        holder.abort()


def _not_enrolled() -> AuthenticationError:
    return AuthenticationError(
        "this agent is not enrolled here, or was revoked or replaced; to rejoin, run "
        "`consortium-agent leave` and enrol with a new invite"
    )
