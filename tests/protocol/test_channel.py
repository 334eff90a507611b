"""An `Outbox` and an `Inbox`, wired together with no socket."""

import random
from collections import deque

import pytest

from consortium.errors import ProtocolError
from consortium.protocol.channel import Backlog, Inbox, Outbox, WindowPool
from consortium.protocol.limits import (
    FIRST_WINDOW,
    ITEM_OVERHEAD,
    KIB,
    MAX_PIECE,
    MAX_WINDOW,
    MIB,
    WINDOWS_HELD,
)
from consortium.protocol.messages import End, Ending, Flow, Piece

POOL = 2 * MIB
LARGEST = MAX_PIECE + ITEM_OVERHEAD
PAYLOADS = [bytes(size) for size in (0, 10, 10, 20 * KIB, 64 * KIB, 200 * KIB, MAX_PIECE)]


class Simulation:
    """Each method is one thing that can happen next. An item's `number` is its place."""

    def __init__(self, chance, count):
        self.chance = chance
        self.payloads = [chance.choice(PAYLOADS) for _ in range(count)]
        self.pool = WindowPool(POOL)
        self.outbox, self.inbox = Outbox(Backlog()), Inbox(self.pool)
        self.items, self.flows = deque(), deque()
        self.linked = True
        self.written = 0
        self.read = []

    def write(self):
        if self.written == len(self.payloads):
            self.outbox.push(End(self.written, 0, Ending.FINISHED))
        elif self.written < len(self.payloads) and self.outbox.has_room:
            self.outbox.push(Piece(self.written, 0, self.payloads[self.written], False))
        else:
            return
        self.written += 1

    def transmit(self):
        if self.linked and (item := self.outbox.peek()):
            self.outbox.mark_sent(item)
            self.items.append(item)

    def deliver_item(self):
        if self.items:
            self.inbox.accept(self.items.popleft())

    def deliver_flow(self):
        if self.flows:
            self.outbox.update(self.flows.popleft())

    def take(self):
        if self.inbox.items:
            self.read.append(self.inbox.take().number)
            if self.inbox.owes_credit:
                self._send_flow()

    def checkpoint(self):
        if len(self.read) > self.inbox.acked:
            self.inbox.acked = len(self.read)
            self._send_flow()

    def cut(self):
        self.linked = False
        self.items.clear()
        self.flows.clear()

    def connect(self):
        if not self.linked:
            self.linked = True
            self.outbox.resume(self.inbox.flow(0))

    def restart_receiver(self):
        """It keeps only what it had acknowledged."""
        self.cut()
        self.inbox.release()
        del self.read[self.inbox.acked :]
        self.inbox = Inbox(self.pool, self.inbox.acked)

    def restart_sender(self):
        """It goes back to a checkpoint of its own, and writes the same again."""
        self.cut()
        self.written = self.chance.randint(0, self.outbox.acked)
        self.outbox = Outbox(Backlog(), pushed=self.written, acked=self.written)
        # A receiver whose sender may restart acknowledges on arrival.
        self.inbox.acked = min(self.inbox.received, len(self.payloads))

    def check(self):
        assert self.read[-1:] in ([], [len(self.read) - 1])
        assert FIRST_WINDOW <= self.inbox.window <= MAX_WINDOW
        assert self.pool.free + self.inbox.window - FIRST_WINDOW == POOL
        assert self.pool.free >= 0
        on_the_way = sum(item.cost for item in self.items)
        assert self.inbox.buffered + on_the_way < self.inbox.window + LARGEST
        assert self.outbox.backlog.size < WINDOWS_HELD * (FIRST_WINDOW + POOL) + LARGEST

    def _send_flow(self):
        if self.linked:
            self.flows.append(self.inbox.flow(0))


@pytest.mark.parametrize("restarting", ["restart_receiver", "restart_sender"])
def test_items_arrive_in_order_once_and_within_bounds(restarting):
    for seed in range(100):
        chance = random.Random(seed)
        run = Simulation(chance, count=150)
        work = [run.write, run.transmit, run.deliver_item, run.deliver_flow, run.take]
        work += [run.checkpoint, run.connect]
        # Uneven weights make slow readers, long delays and rare checkpoints.
        weights = [chance.choice([1, 10, 30]) for _ in work]
        faults = [run.cut, getattr(run, restarting)]
        for step in chance.choices(work + faults, [*weights, 1, 0.5], k=2500):
            step()
            run.check()
        for step in work * 400:
            step()
            run.check()
        assert run.read == list(range(150)), f"seed {seed}"
        assert run.inbox.end.seq == 151, f"seed {seed}"


def piece(seq, size=0):
    return Piece(1, seq, bytes(size), False)


def test_a_sender_stops_when_nothing_is_acknowledged():
    outbox = Outbox(Backlog())
    while outbox.has_room:
        outbox.push(piece(0, 64 * KIB - ITEM_OVERHEAD))
        outbox.mark_sent(outbox.peek())
        outbox.update(Flow(1, outbox.sent, 0, FIRST_WINDOW, FIRST_WINDOW))
    assert outbox.backlog.size == WINDOWS_HELD * FIRST_WINDOW


def test_an_end_needs_no_credit():
    outbox, inbox = Outbox(Backlog()), Inbox(WindowPool(0))
    for item in (piece(0, FIRST_WINDOW), End(1, 0, Ending.FINISHED)):
        outbox.push(item)
        outbox.mark_sent(outbox.peek())
        inbox.accept(item)
    assert outbox.credit < 0
    assert inbox.end.seq == 2


@pytest.mark.parametrize(
    ("items", "complaint"),
    [
        ([piece(2)], "item 2 arrived after item 0"),
        ([piece(1), piece(1)], "item 1 arrived after item 1"),
        ([End(1, 1, Ending.FINISHED), piece(2)], "item 2 arrived after"),
        ([piece(1, FIRST_WINDOW), piece(2)], "without credit"),
    ],
)
def test_an_inbox_refuses(items, complaint):
    inbox = Inbox(WindowPool(0))
    for item in items[:-1]:
        inbox.accept(item)
    with pytest.raises(ProtocolError, match=complaint):
        inbox.accept(items[-1])


def test_an_outbox_refuses_an_impossible_position():
    with pytest.raises(ProtocolError, match="never sent"):
        Outbox(Backlog()).update(Flow(1, 1, 0, 0, 0))
    with pytest.raises(ProtocolError, match="was acknowledged"):
        Outbox(Backlog(), pushed=5, acked=5).resume(Flow(1, 4, 4, 0, 0))


def test_a_pool_gives_no_more_than_its_parent_has():
    parent = WindowPool(10)
    one, other = WindowPool(8, parent), WindowPool(8, parent)
    assert (one.take(100), other.take(100)) == (8, 2)
    one.give_back(8)
    assert other.take(100) == 6
