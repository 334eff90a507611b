"""The agent's one connection: it dials out, and dials again whenever the link is lost."""

import asyncio
import logging
import math
import secrets
import ssl
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from picows import WSFrame, WSTransport

from consortium import __version__
from consortium.agent import certificate
from consortium.agent.identity import KEY_FILE, RECORD_FILE, Identity
from consortium.agent.runtime import Runtime
from consortium.errors import ConsortiumError, UnavailableError, UnreachableError, error_from_code
from consortium.link.rota import NoAnswerError, Rota
from consortium.link.socket import CONNECT_SECONDS, HEARTBEAT_SECONDS, MessageSocket, dial
from consortium.protocol.data import encode_data
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.limits import MAX_FRAME
from consortium.protocol.messages import (
    LINK_PATH,
    MAX_PROBLEM,
    FromServer,
    Hello,
    Refusal,
    Renewal,
    Renewed,
    Status,
    Welcome,
)
from consortium.support.backoff import retry_delay
from consortium.support.display import printable
from consortium.support.system.host import basic_facts, host_os, is_admin
from consortium.support.tls import SERVER_NAME

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 10.0
HEAD_START_SECONDS = 2.0
_POLICY_POLL_SECONDS = 4.0
# A server with a heartbeat under this wants its agents to move quickly. Its one address may then
# be a load balancer's, and a dial that hangs is repeated, to reach another node behind it.
_CLUSTER_HEARTBEAT_SECONDS = 5.0
_DIALS_AT_A_BALANCER = 3
# When a whole fleet returns, keeping a place in the server's queue costs less than dialling again.
_HEARTBEATS_IN_A_QUEUE = 4
# A link that dies sooner than this counts as a failure, so that a fault cannot become a storm.
_STEADY_SECONDS = 1.0

log = logging.getLogger("consortium.agent")


class Link(MessageSocket):
    decoder = FrameDecoder(FromServer)

    def __init__(self, runtime: Runtime, welcomed: Callable[[], None]) -> None:
        super().__init__()
        self.lost = asyncio.Event()
        self.refusal: ConsortiumError | None = None
        self.renewals: asyncio.Queue[Renewal] = asyncio.Queue()
        self.welcome: Welcome | None = None
        self._runtime = runtime
        self._welcomed = welcomed
        self._dispatch = {
            **runtime.dispatch,
            Welcome: self._on_welcome,
            Refusal: self._on_refusal,
            Renewal: self.renewals.put_nowait,
        }

    def on_ws_frame(self, transport: WSTransport, frame: WSFrame) -> None:
        super().on_ws_frame(transport, frame)
        self._runtime.journal.sync()

    def on_message(self, message: Any) -> None:
        self._dispatch[type(message)](message)

    def on_closed(self) -> None:
        if self.welcome:
            self._runtime.link_lost()
        self.lost.set()

    def _on_welcome(self, welcome: Welcome) -> None:
        self.welcome = welcome
        self.quicken(welcome.heartbeat)
        self._runtime.socket = self
        self._welcomed()

    def _on_refusal(self, refusal: Refusal) -> None:
        self.refusal = error_from_code(refusal.code, refusal.reason)


class Uplink:
    def __init__(
        self,
        identity: Identity,
        runtime: Runtime,
        report: Callable[[bool, str], None],
        heartbeat: float = HEARTBEAT_SECONDS,
    ) -> None:
        """`report` hears whether the link is up, and to where or why not, at each change."""
        self.accepting = True
        self._identity = identity
        self._runtime = runtime
        self._report = report
        self._heartbeat = heartbeat
        self._servers_heartbeat = math.inf
        self._rota = Rota.shuffled(identity.addresses, head_start=HEAD_START_SECONDS)
        self._turned_away_by: set[str] = set()
        self._instance = secrets.token_hex(16)
        self._link: Link | None = None
        self._told: Status | None = None
        self._state: tuple[bool, str] | None = None
        self._context: ssl.SSLContext | None = None
        self._identity_files: list[bytes] = []
        self._poll: asyncio.TimerHandle | None = None

    async def run(self) -> None:
        """Keep the link up until cancelled."""
        loop = asyncio.get_running_loop()
        failures = 0
        while True:
            self._reload_identity()
            count = len(self._rota.order)
            try:
                address, link = await self._dial_any()
            except NoAnswerError as error:
                self._set_state(False, self._explain(error.problems))
                failed = count
            else:
                started, failed = loop.time(), 1
                await self._serve(address, link)
                self._rota.put_last(address)
                if isinstance(link.refusal, UnavailableError):
                    self._turned_away_by.add(address)
                else:
                    self._turned_away_by.clear()
                if link.welcome and not link.refusal and loop.time() - started > _STEADY_SECONDS:
                    failures = 0
            # The pause grows only once every address has had its turn.
            await self.pause_before_retry(failures // count)
            failures += failed

    def new_link(self, runtime: Runtime, welcomed: Callable[[], None]) -> Link:
        return Link(runtime, welcomed)

    async def pause_before_retry(self, failures: int) -> None:
        # A server with a short heartbeat wants its agents back quickly, too.
        longest = min(LONGEST_RETRY_SECONDS, 2 * self._servers_heartbeat)
        await asyncio.sleep(retry_delay(failures, first=FIRST_RETRY_SECONDS, longest=longest))

    def tell_status(self) -> None:
        if self._link and (status := self._status()) != self._told:
            self._told = status
            self._link.send(status)

    def _reload_identity(self) -> None:
        """A renewal may have changed the CA, the owner the addresses, an enrolment everything."""
        folder, files = self._identity.folder, []
        with suppress(OSError):
            files = [(folder / name).read_bytes() for name in (KEY_FILE, RECORD_FILE)]
        # Loading them costs far more than a try at a server that is down.
        if files and files == self._identity_files:
            return
        self._identity_files, self._context = files, None
        try:
            self._identity = Identity.as_recorded(folder)
        except ConsortiumError as error:
            log.warning("%s", printable(str(error)))
        if sorted(self._identity.addresses) != sorted(self._rota.order):
            self._rota = Rota.shuffled(self._identity.addresses, head_start=HEAD_START_SECONDS)

    async def _renew(self, link: Link) -> None:
        while True:
            renewal = await link.renewals.get()
            self._reload_identity()
            try:
                await asyncio.to_thread(certificate.renew, self._identity, renewal)
            except ConsortiumError as error:
                log.warning("A new certificate was not taken. %s", printable(str(error)))
                link.send(Renewed(printable(str(error))[:MAX_PROBLEM]))
            else:
                log.info("The certificate is renewed.")
                link.send(Renewed())

    async def _dial_any(self) -> tuple[str, Link]:
        sole = len(self._rota.order) == 1
        balanced = sole and self._servers_heartbeat < _CLUSTER_HEARTBEAT_SECONDS
        rounds = _DIALS_AT_A_BALANCER if balanced else 1
        return await self._rota.first_to_answer(
            self._dial, Link.close, rounds=rounds, last_resorts=self._turned_away_by
        )

    async def _dial(self, address: str) -> Link:
        link = self.new_link(
            self._runtime, lambda: self._set_state(True, f"connected to {address}")
        )
        self._context = self._context or self._identity.tls_context()
        return await dial(
            link,
            f"wss://{address}{LINK_PATH}",
            self._context,
            max_frame=MAX_FRAME,
            heartbeat=self._heartbeat,
            handshake_seconds=self._patience(),
            server_hostname=SERVER_NAME,
            proxy=self._identity.proxy,
        )

    def _patience(self) -> float:
        heartbeat = min(self._heartbeat, self._servers_heartbeat)
        return max(CONNECT_SECONDS, _HEARTBEATS_IN_A_QUEUE * heartbeat)

    async def _serve(self, address: str, link: Link) -> None:
        def give_up_unless_welcomed() -> None:
            if not link.welcome:
                link.fault = "it did not take this agent in time"
                link.abort()

        renewing = asyncio.create_task(self._renew(link))
        timer = asyncio.get_running_loop().call_later(self._patience(), give_up_unless_welcomed)
        try:
            self._link = link
            link.send(self._hello())
            self._poll_policy()
            await link.lost.wait()
        finally:
            if self._poll:
                self._poll.cancel()
            timer.cancel()
            renewing.cancel()
            self._link = None
            link.close()
        if link.welcome:
            self._servers_heartbeat = link.welcome.heartbeat
        if link.refusal:
            self._set_state(False, self._explain({address: link.refusal}))
        else:
            self._set_state(False, f"lost the link to {address}: {link.fault or 'it was closed'}")

    def _explain(self, problems: dict[str, ConsortiumError]) -> str:
        # In one order, so that the same trouble is logged once.
        return "; ".join(
            f"cannot reach {address}: {certificate.explain_failure(self._identity, error)}"
            if isinstance(error, UnreachableError)
            else f"{address} refused this agent: {error}"
            for address, error in sorted(problems.items())
        )

    def _poll_policy(self) -> None:
        self._poll = asyncio.get_running_loop().call_later(_POLICY_POLL_SECONDS, self._poll_policy)
        self.tell_status()

    def _hello(self) -> Hello:
        self._told = self._status()
        return Hello(
            instance=self._instance,
            mark=self._runtime.journal.mark,
            tasks=[line.describe() for line in self._runtime.lines.values()],
            status=self._told,
            version=__version__,
            os=host_os(),
            is_admin=is_admin(),
            facts=encode_data(basic_facts()),
        )

    def _status(self) -> Status:
        policy = self._runtime.policy
        return Status(policy.allowed(), self.accepting, policy.paused())

    def _set_state(self, linked: bool, detail: str) -> None:
        if self._state != (linked, detail):
            self._state = linked, detail
            log.log(logging.INFO if linked else logging.WARNING, "%s", printable(detail))
            self._report(linked, detail)
