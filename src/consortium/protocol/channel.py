"""One direction of one task's conversation: an `Outbox` at one end, an `Inbox` at the other.

Three rules give order, exactly-once delivery and flat memory across any cut:

- Items are numbered from 1. After a cut the receiver says how far it got, and the sender goes
  back to there.
- *Credit means consumed.* The receiver buffers one window; reading frees it.
- *Ack means durable.* The sender keeps each item until the receiver could survive a restart
  without it, and blocks once it keeps `WINDOWS_HELD` windows.
"""

from collections import deque

from consortium.errors import ProtocolError
from consortium.protocol.limits import FIRST_WINDOW, MAX_WINDOW, WINDOWS_HELD
from consortium.protocol.messages import End, Flow, Item


class Backlog:
    """The items that a sender has not had acknowledged, in memory."""

    __slots__ = ("items", "size")

    def __init__(self) -> None:
        self.items: deque[Item] = deque()
        self.size = 0

    def append(self, item: Item) -> None:
        self.items.append(item)
        self.size += item.cost

    def get(self, seq: int) -> Item:
        return self.items[seq - self.items[0].seq]

    def drop_through(self, seq: int) -> None:
        items = self.items
        while items and items[0].seq <= seq:
            self.size -= items.popleft().cost


class Outbox:
    __slots__ = ("_in_flight", "acked", "backlog", "credit", "pushed", "sent", "window")

    def __init__(self, backlog: Backlog, *, pushed: int = 0, acked: int = 0) -> None:
        self.backlog = backlog
        self.pushed = pushed
        self.sent = self.acked = acked
        self.credit = self.window = FIRST_WINDOW
        self._in_flight: deque[tuple[int, int]] = deque()

    @property
    def has_room(self) -> bool:
        """Whether a new item would go out at once."""
        return (
            self.credit > 0
            and self.sent >= self.pushed
            and self.backlog.size < WINDOWS_HELD * self.window
        )

    def push(self, item: Item) -> None:
        """Number an item. One that the receiver had before this sender restarted is dropped."""
        self.pushed = item.seq = self.pushed + 1
        if item.seq > self.acked:
            self.backlog.append(item)

    def peek(self) -> Item | None:
        """The next item to transmit, if credit allows. Call `mark_sent` once it is out."""
        if self.sent >= self.pushed:
            return None
        item = self.backlog.get(self.sent + 1)
        return item if self.credit > 0 or type(item) is End else None

    def mark_sent(self, item: Item) -> None:
        cost = item.cost
        self.sent = item.seq
        self.credit -= cost
        self._in_flight.append((item.seq, cost))

    def resume(self, flow: Flow) -> None:
        """Take the first `Flow` of a new link: whatever was in flight on the old one is lost."""
        if flow.received < self.acked:
            raise ProtocolError(f"item {flow.received + 1} is asked for, but was acknowledged")
        self._in_flight.clear()
        self.sent = flow.received
        self.update(flow)

    def update(self, flow: Flow) -> None:
        if not flow.acked <= flow.received <= self.sent:
            raise ProtocolError(f"item {flow.received} is acknowledged, but was never sent")
        in_flight = self._in_flight
        while in_flight and in_flight[0][0] <= flow.received:
            in_flight.popleft()
        self.window = min(flow.window, MAX_WINDOW)
        self.credit = min(flow.credit, MAX_WINDOW) - sum(cost for _, cost in in_flight)
        if flow.acked > self.acked:
            self.acked = flow.acked
            self.backlog.drop_through(flow.acked)


class WindowPool:
    """The bytes by which windows may grow. A pool can draw on a wider one."""

    __slots__ = ("_parent", "free")

    def __init__(self, size: int, parent: "WindowPool | None" = None) -> None:
        self.free = size
        self._parent = parent

    def take(self, wanted: int) -> int:
        granted = min(wanted, self.free)
        if self._parent:
            granted = self._parent.take(granted)
        self.free -= granted
        return granted

    def give_back(self, size: int) -> None:
        self.free += size
        if self._parent:
            self._parent.give_back(size)


class Inbox:
    __slots__ = (
        "_freed",
        "_pool",
        "_since_growth",
        "acked",
        "buffered",
        "end",
        "items",
        "received",
        "window",
    )

    def __init__(self, pool: WindowPool, received: int = 0) -> None:
        self._pool = pool
        self.items: deque[Item] = deque()
        self.received = self.acked = received
        self.window = FIRST_WINDOW
        self.end: End | None = None
        self.buffered = self._freed = self._since_growth = 0

    def accept(self, item: Item) -> None:
        if item.seq != self.received + 1 or self.end is not None:
            raise ProtocolError(f"item {item.seq} arrived after item {self.received}")
        if type(item) is End:
            self.end = item
        elif self.buffered >= self.window:
            raise ProtocolError(f"item {item.seq} was sent without credit")
        else:
            self.items.append(item)
            self.buffered += item.cost
        self.received = item.seq

    def take(self) -> Item:
        item = self.items.popleft()
        cost = item.cost
        self.buffered -= cost
        self._freed += cost
        self._since_growth += cost
        # A reader that empties a whole window is waiting on the window, not on itself.
        if self._since_growth >= self.window and not self.items:
            self._since_growth = 0
            self.window += self._pool.take(min(3 * self.window, MAX_WINDOW - self.window))
        return item

    @property
    def owes_credit(self) -> bool:
        """Whether enough was read since the last `flow` that the sender should hear of it."""
        return self._freed >= FIRST_WINDOW // 2

    def flow(self, number: int, most: int = MAX_WINDOW) -> Flow:
        """`most` bounds the credit below the window. It is at least `FIRST_WINDOW`."""
        self._freed = 0
        credit = min(self.window, most) - self.buffered
        return Flow(number, self.received, self.acked, credit, self.window)

    def release(self) -> None:
        """Return the window's growth to the pool, once nothing more will arrive."""
        self._pool.give_back(self.window - FIRST_WINDOW)
        self.window = FIRST_WINDOW
