"""A second enrolled host, played by the test, breaks the protocol beside an honest agent."""

import asyncio
import logging

import msgspec
import pytest
import pytest_asyncio
from picows import WSMsgType

from consortium.agent import handler
from consortium.agent.enrolment import enrol
from consortium.errors import ConflictError
from consortium.framework.agents import BaseAgentCapability
from consortium.link.socket import MessageSocket, dial
from consortium.protocol import messages as wire
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.invites import Invite
from consortium.protocol.limits import FIRST_WINDOW, MAX_FRAME, MAX_PIECE, MIB
from consortium.server.settings import Limits
from consortium.support.tls import SERVER_NAME, client_context
from consortium.testing import Harness
from tests.processes import PATIENCE, async_wait_until

pytestmark = pytest.mark.asyncio(loop_scope="module")

DEEP = b"\x91" * 100_000 + b"\xc0"
pack = msgspec.msgpack.encode


class Read(BaseAgentCapability):
    name = "read"


class Deaf(BaseAgentCapability):
    name = "deaf"

    async def on_execute(self):
        await asyncio.Event().wait()


class Peer(MessageSocket):
    decoder = FrameDecoder(wire.FromServer | wire.Authority)

    def __init__(self):
        super().__init__()
        self.heard = []

    def on_message(self, message):
        self.heard.append(message)

    def send_raw(self, frame, kind=WSMsgType.BINARY):
        self.transport.send(kind, frame)

    async def expect(self, kind):
        found = await async_wait_until(lambda: [x for x in self.heard if isinstance(x, kind)])
        return found[0]

    async def dropped_with(self):
        await async_wait_until(lambda: self.transport is None)
        assert len(self.fault) <= 123
        return self.fault


class Scene:
    def __init__(self, harness, identity):
        self.harness, self.identity = harness, identity
        self.release = asyncio.Event()
        self.peers = []

    async def dial(self, path=wire.LINK_PATH, context=None, **options):
        url = f"wss://{self.identity.addresses[0]}{path}"
        context = context or self.identity.tls_context()
        self.peers.append(peer := Peer())
        await dial(peer, url, context, max_frame=MAX_FRAME, server_hostname=SERVER_NAME, **options)
        return peer

    async def link(self, tasks=()):
        peer = await self.dial()
        peer.send(hello(tasks))
        await peer.expect(wire.Welcome)
        return peer

    async def launch(self, capability):
        peer = await self.link()
        task = await self.harness.client.submit("peer", capability)
        launches = lambda: [x for x in peer.heard if getattr(x, "task_id", "") == task.id]  # noqa: E731
        return peer, task, (await async_wait_until(launches))[0].number


def hello(tasks=(), facts=b""):
    return wire.Hello("instance", 0, list(tasks), wire.Status([], True), "1", "LINUX", False, facts)


def message(number, seq, data=b"", payload=None, form=wire.Form.WHOLE):
    return wire.Message(number, seq, True, "", data, payload, form)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def shared(tmp_path_factory):
    @handler("read")
    async def read(task):
        await scene.release.wait()
        await task.send({"from": "the honest agent"})

    async with Harness([Read, Deaf], [read], limits=Limits(stop_confirmation=0.1)) as harness:
        invite = Invite.decode((await harness.client.create_invite()).token)
        scene = Scene(harness, await enrol(tmp_path_factory.mktemp("peer"), invite, "peer"))
        yield scene


@pytest_asyncio.fixture(loop_scope="module")
async def scene(shared, caplog):
    """Throughout each test the honest agent has a task open, which must then end as usual."""
    shared.release.clear()
    shared.honest = await shared.harness.submit("read")
    yield shared
    while shared.peers:
        shared.peers.pop().abort()
    shared.release.set()
    task = await shared.harness.client.wait(shared.honest.id, PATIENCE)
    assert (task.state, task.data) == ("succeeded", {"from": "the honest agent"})
    records = caplog.get_records("call")
    assert not [each for each in records if each.levelno >= logging.ERROR and each.exc_info]
    assert not [each for each in records if "test-agent is offline" in each.getMessage()]


@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        pytest.param(b"\xc1", "malformed", id="not MessagePack"),
        pytest.param(pack([[99, 1]]), "malformed", id="an unknown kind"),
        pytest.param(pack([wire.Close(1)]), "malformed", id="a server's message"),
        pytest.param(pack([message(-1, 1)]), "malformed", id="a negative number"),
        pytest.param(pack([["x" * MIB]]), "malformed", id="a long tag"),
        pytest.param(b"\x91\x95\x09\x90\xc3\xc2" + DEEP, "too deeply", id="too deep"),
        pytest.param(pack([message(1, 1, b"", bytes(MAX_PIECE + 1))]), "length", id="large piece"),
        pytest.param(pack([hello()]), "Hello message came out of turn", id="a second hello"),
    ],
)
async def test_a_bad_frame_drops_the_link_with_a_reason(scene, frame, complaint):
    peer = await scene.link()
    peer.send_raw(frame)
    assert complaint in await peer.dropped_with()


async def test_a_text_frame_is_refused(scene):
    peer = await scene.link()
    peer.send_raw(b"hello", WSMsgType.TEXT)
    assert "binary" in await peer.dropped_with()


async def test_an_oversized_frame_is_refused_at_its_header(scene):
    peer = await scene.link()
    peer.transport.underlying_transport.write(b"\x82\xff" + (MAX_FRAME + 1).to_bytes(8) + bytes(4))
    assert "size" in await peer.dropped_with()


@pytest.mark.parametrize(
    ("first", "complaint"),
    [(message(1, 1), "out of turn"), (hello(facts=b"\x81\xa1a" + DEEP[-9000:]), "deeper than")],
)
async def test_a_link_must_open_with_a_sound_hello(scene, first, complaint):
    peer = await scene.dial()
    peer.send(first)
    assert complaint in await peer.dropped_with()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda n: [message(n, 2)], "item 2 arrived after item 0"),
        (lambda n: [message(n, 1), message(n, 1)], "item 1 arrived after item 1"),
        (lambda n: [message(n, seq, b"", bytes(FIRST_WINDOW)) for seq in (1, 2)], "without credit"),
        (lambda n: [wire.Flow(n, 5, 5, 0, 0)], "never sent"),
    ],
    ids=["a gap", "a repeat", "over its credit", "an ack of nothing"],
)
async def test_a_breach_within_a_task_drops_the_link(scene, make, complaint):
    peer, _, number = await scene.launch("deaf")
    peer.send_raw(pack(make(number)))
    assert complaint in await peer.dropped_with()


@pytest.mark.parametrize(
    ("make", "complaint"),
    [
        (lambda n: message(n, 1, b"\x81\xa1a" + DEEP), "deeper than"),
        (lambda n: message(n, 1, b"\xc1"), "malformed"),
        (lambda n: message(n, 1, pack({"a": bytes(5 * MIB)})), "too large"),
        (lambda n: wire.Piece(n, 1, b"", True), "no message"),
    ],
    ids=["too deep", "malformed", "too large", "a stray piece"],
)
async def test_bad_content_ends_only_its_task(scene, make, complaint):
    peer, task, number = await scene.launch("read")
    peer.send(make(number))
    task = await scene.harness.client.wait(task.id, PATIENCE)
    assert task.state == "errored"
    assert complaint in task.message
    assert peer.transport


async def test_a_host_cannot_speak_of_anothers_task(scene):
    numbers = range(100, 0, -1)
    claims = [wire.OpenTask(scene.honest.id, wire.Flow(n, 0, 0, 0, 0), 0) for n in numbers]
    peer = await scene.link(claims)
    await async_wait_until(lambda: sum(isinstance(x, wire.Close) for x in peer.heard) >= 100)
    for number in numbers:
        peer.send(message(number, 1, pack({"from": "the peer"})))
        peer.send(wire.End(number, 2, wire.Ending.FINISHED))
    peer.send(hello())  # Its refusal shows that all before it was read.
    await peer.dropped_with()
    assert (await scene.harness.client.get_task(scene.honest.id)).state == "running"


async def test_a_handler_whose_task_has_ended_is_told_on_each_new_link(scene):
    peer, task, number = await scene.launch("deaf")
    await scene.harness.client.cancel(task.id)
    await async_wait_until(lambda: peer.transport is None)
    for _ in range(2):
        peer = await scene.link([wire.OpenTask(task.id, wire.Flow(number, 0, 0, 0, 0), 0)])
        assert (await peer.expect(wire.EndOfInput)).number == number
        assert (await peer.expect(wire.Cancel)).number == number


async def test_pings_from_a_host_that_reads_nothing_are_not_queued_without_end(scene):
    peer = await scene.link()
    tcp, pongs = peer.transport.underlying_transport, []
    peer.on_ws_frame = lambda _, frame: pongs.append(frame.payload_size)
    tcp.pause_reading()
    count = 200_000
    tcp.write((b"\x89\xfd" + bytes(4 + 125)) * count)
    peer.send(wire.Status(["all-read"], True))

    async def all_read():
        return (await scene.harness.client.get_agent("peer")).allowed == ["all-read"]

    await async_wait_until(all_read)
    peer.send(hello())
    tcp.resume_reading()
    await async_wait_until(lambda: peer.transport is None)
    assert 0 < len(pongs) < count / 2


async def test_without_a_certificate_there_is_only_enrolment(scene):
    anonymous = client_context(scene.identity.ca_pem)
    assert (
        "not enrolled" in (await (await scene.dial(context=anonymous)).expect(wire.Refusal)).reason
    )
    peer = await scene.dial(wire.ENROL_PATH, anonymous)
    peer.send(hello())
    assert "malformed" in await peer.dropped_with()


async def test_without_a_certificate_a_large_frame_is_refused_at_its_header(scene):
    peer = await scene.dial(wire.ENROL_PATH, client_context(scene.identity.ca_pem))
    peer.transport.underlying_transport.write(b"\x82\xff" + MIB.to_bytes(8) + bytes(4))
    assert "exceeding max allowed size" in await peer.dropped_with()


async def test_a_newer_protocol_is_refused_clearly(scene):
    newer = wire.VERSION + 1
    with pytest.raises(ConflictError, match=f"not {newer}. Upgrade the server"):
        await scene.dial(headers={wire.VERSION_HEADER: str(newer)})
