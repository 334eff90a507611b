"""How much a reader lets be in flight, by how far away the sender is."""

import asyncio
from contextlib import asynccontextmanager

import picows

from consortium.link.conversation import Conversation
from consortium.link.socket import MessageSocket
from consortium.protocol.channel import Backlog, Inbox, Outbox, WindowPool
from consortium.protocol.frames import FrameDecoder
from consortium.protocol.limits import MAX_WINDOW, MIB
from consortium.protocol.messages import Flow
from tests.processes import async_wait_until

NEAR_CREDIT = 3 * MIB


class Sender(MessageSocket):
    """Notes the credit that it is given, and answers pings late or never."""

    decoder = FrameDecoder(Flow)

    def __init__(self):
        super().__init__()
        self.credits = asyncio.Queue()
        self.delay = None
        self.answered = 0

    def on_message(self, message):
        self.credits.put_nowait(message.credit)

    def _pong(self, payload):
        if self.delay is not None:
            self._loop.call_later(self.delay, self._answer, payload)

    def _answer(self, payload):
        super()._pong(payload)
        self.answered += 1


@asynccontextmanager
async def linked(folder):
    """Yields the sender, and a function that has the reader give credit and returns how much."""
    sender = Sender()
    server = await picows.ws_create_server(lambda _: sender, "127.0.0.1", 0, enable_auto_pong=False)
    url = "ws://{}:{}".format(*server.sockets[0].getsockname())
    _, socket = await picows.ws_connect(MessageSocket, url)
    reader = Conversation(1, Outbox(Backlog()), Inbox(WindowPool(0)), folder)
    reader.inbox.window = MAX_WINDOW
    reader.attach(socket)

    async def credit():
        reader.send_flow()
        return await sender.credits.get()

    try:
        yield sender, credit
    finally:
        socket.abort()
        sender.abort()
        server.close()


async def until_it_gives(credit, wanted):
    async def is_given():
        return await credit() == wanted

    await async_wait_until(is_given)


async def test_a_far_sender_gets_the_whole_window(tmp_path):
    async with linked(tmp_path) as (sender, credit):
        sender.delay = 0.05
        assert await credit() == NEAR_CREDIT
        await until_it_gives(credit, MAX_WINDOW)


async def test_a_ping_that_a_busy_sender_left_unanswered_is_sent_again(tmp_path):
    async with linked(tmp_path) as (sender, credit):
        assert await credit() == NEAR_CREDIT
        sender.delay = 0.05
        await until_it_gives(credit, MAX_WINDOW)


async def test_the_quickest_round_trip_decides(tmp_path):
    async with linked(tmp_path) as (sender, credit):
        sender.delay = 0.05
        await until_it_gives(credit, MAX_WINDOW)
        sender.delay = 0
        await until_it_gives(credit, NEAR_CREDIT)
        sender.delay, answered = 0.05, sender.answered
        while sender.answered < answered + 2:
            assert await credit() == NEAR_CREDIT
            await asyncio.sleep(0.01)
