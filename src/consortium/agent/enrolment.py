"""Trading an invite for a certificate.

The first connection is not verified, and only fetches the CA to compare with the invite's
fingerprint. The invite's secret goes over a second one, verified against that CA.
"""

import asyncio
import shutil
import ssl
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from consortium.agent.identity import (
    KEY_FILE,
    RECORD_FILE,
    REJOIN_FOLDER,
    Identity,
    is_enrolled,
    save_identity,
    signing_request,
)
from consortium.agent.uplink import HEAD_START_SECONDS
from consortium.errors import (
    AuthenticationError,
    ConsortiumError,
    ProtocolError,
    UnreachableError,
    error_from_code,
)
from consortium.link.rota import NoAnswerError, Rota
from consortium.link.socket import CONNECT_SECONDS, MessageSocket, dial
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.invites import Invite, fingerprint
from consortium.protocol.limits import KIB
from consortium.protocol.messages import (
    ENROL_PATH,
    Authority,
    Enrol,
    Enrolled,
    EnrolmentReply,
    Refusal,
)
from consortium.support.addresses import is_loopback, parse_address
from consortium.support.files import explained, lock_folder, write_private
from consortium.support.tls import SERVER_NAME, client_context, unverified_context

T = TypeVar("T")


class _Exchange(MessageSocket):
    decoder = FrameDecoder(EnrolmentReply)

    def __init__(self) -> None:
        super().__init__()
        self._replies: asyncio.Queue[EnrolmentReply | None] = asyncio.Queue()

    def on_message(self, message: Any) -> None:
        if self._replies.qsize() > 2:
            raise ProtocolError("too many replies")
        self._replies.put_nowait(message)

    def on_closed(self) -> None:
        self._replies.put_nowait(None)

    async def expect(self, kind: type[T]) -> T:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                reply = await self._replies.get()
        except TimeoutError:
            raise UnreachableError("it did not answer in time") from None
        if isinstance(reply, Refusal):
            raise error_from_code(reply.code, reply.reason)
        if not isinstance(reply, kind):
            raise UnreachableError(self.fault or "it closed the connection")
        return reply


async def enrol(folder: Path, invite: Invite, name: str, proxy: str | None = None) -> Identity:
    request = Enrol(invite.secret, name, signing_request(folder))
    rota = Rota.shuffled(invite.addresses, head_start=HEAD_START_SECONDS)
    problems: dict[str, ConsortiumError] = {}
    while True:
        try:
            address, ca_pem = await rota.first_to_answer(partial(_fetch_authority, invite, proxy))
        except NoAnswerError as error:
            raise error.refusal() or _unreached(invite, problems | error.problems) from None
        try:
            # To one node at a time. A repeat is known by its key, and spends no second use.
            enrolled = await _ask(address, client_context(ca_pem), proxy, request)
        except UnreachableError as error:
            problems[address] = error
            rota.order.remove(address)
            continue
        return save_identity(
            folder,
            agent_id=enrolled.agent_id,
            name=enrolled.name,
            addresses=invite.addresses,
            proxy=proxy,
            ca_pem=enrolled.ca,
            certificate_pem=enrolled.certificate,
        )


async def rejoin(old: Identity, invite: Invite, proxy: str | None = None) -> Identity:
    """Enrol anew, with a new key, in the place of `old`. An agent that runs there takes it up."""
    staging = old.folder / REJOIN_FOLDER
    with lock_folder(staging, "enrolment"):
        # An earlier try may have spent the invite, and been cut short after that.
        if not is_enrolled(staging) or Identity.load(staging).agent_id == old.agent_id:
            await enrol(staging, invite, old.name, proxy or old.proxy)
        with explained(f"read {staging}"):
            # The record goes last. Until then the same invite still matches, and can be run again.
            for name in (KEY_FILE, RECORD_FILE):
                write_private(old.folder / name, (staging / name).read_bytes())
    with explained(f"remove {staging}"):
        shutil.rmtree(staging)
    return Identity.load(old.folder)


def _unreached(invite: Invite, problems: dict[str, ConsortiumError]) -> UnreachableError:
    error = NoAnswerError(problems)
    if not all(is_loopback(parse_address(each).host) for each in invite.addresses):
        return error
    return UnreachableError(
        f"{error} This invite works only on the server's own machine. For other hosts, start the "
        "server with --agent-listen 0.0.0.0:PORT --advertise NAME:PORT, and make a new invite."
    )


async def _fetch_authority(invite: Invite, proxy: str | None, address: str) -> str:
    exchange = await _connect(address, unverified_context(), proxy)
    try:
        offered = (await exchange.expect(Authority)).certificates
    finally:
        exchange.close()
    for ca_pem in offered:
        if fingerprint(ca_pem) == invite.ca_fingerprint:
            return ca_pem
    raise AuthenticationError(
        f"The server at {address} is not the one that made this invite, or has retired its CA "
        "since. The invite was not sent to it. Get a new one from `consortium invite`."
    )


async def _ask(address: str, context: ssl.SSLContext, proxy: str | None, ask: Enrol) -> Enrolled:
    exchange = await _connect(address, context, proxy)
    try:
        await exchange.expect(Authority)
        exchange.send(ask)
        return await exchange.expect(Enrolled)
    finally:
        exchange.close()


async def _connect(address: str, context: ssl.SSLContext, proxy: str | None) -> _Exchange:
    url = f"wss://{address}{ENROL_PATH}"
    return await dial(
        _Exchange(), url, context, max_frame=64 * KIB, server_hostname=SERVER_NAME, proxy=proxy
    )
