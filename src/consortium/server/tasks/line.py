"""The server's end of a task's conversation.

An item is acknowledged only once a crash could not lose it: at a checkpoint, or, for a capability
that takes none, when half of what the agent may hold has been read and is spilled to a file.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Callable, Iterator

from consortium.errors import ConsortiumError, LimitError, TaskStreamClosedError
from consortium.link.conversation import Conversation
from consortium.link.socket import MessageSocket
from consortium.protocol.channel import Backlog, Inbox, Outbox, WindowPool
from consortium.protocol.limits import FIRST_WINDOW, WINDOWS_HELD
from consortium.protocol.messages import Cancel, End, Ending, EndOfInput, Flow, Item, Launch
from consortium.server.artifacts.spills import Spill
from consortium.server.tasks.resources import Resources
from consortium.support.display import format_size

_SPILL_RETRY_SECONDS = 1.0

log = logging.getLogger("consortium.tasks")


class CapabilityLine(Conversation):
    def __init__(
        self, resources: Resources, pool: WindowPool, number: int, task_id: str, *, replayable: bool
    ) -> None:
        super().__init__(number, Outbox(Backlog()), Inbox(pool), resources.spills.folder)
        self.task_id = task_id
        self.launch: Launch | None = None
        """Set once it is on disk, and so may be sent."""
        self.offered = False
        """The launch may have reached the agent."""
        self.confirmed = False
        self.stop: Ending | None = None
        self.on_end: Callable[[End], None] | None = None
        self.out_of_reach = False
        """The line was given up on, but the handler may yet have more to say."""
        self.late = False
        """Its task has ended, so no input will come."""
        self.halted = False
        self.taken = self.unacked_bytes = self.bytes_read = self.bytes_sent = 0
        self.unacked: deque[Item] = deque()
        self.spill: Spill | None = None
        self.checkpointing = False
        self._resources = resources
        self._replayable = replayable
        self._replay: Iterator[Item] | None = None
        self._checkpointed = 0
        self._spilling: asyncio.Task[None] | None = None
        self._fault: LimitError | None = None
        self._sent_to_nobody = 0

    def restore(self, read: int, sent: int) -> None:
        """Go back to a checkpoint. What was spilled since, once fetched, is read again first."""
        self.spill = spill = self._resources.spills.open(self.task_id)
        spill.recover()
        self.read_through = self.taken = self._checkpointed = read
        self.inbox.received = self.inbox.acked = max(read, spill.last)
        self.outbox = Outbox(Backlog(), pushed=sent, acked=sent)
        self.offered, self.confirmed = True, bool(self.inbox.received or sent)
        if spill.last > read:
            self._replay = spill.read(after=read)

    # The link's side.

    def start(self, socket: MessageSocket) -> None:
        self.offered = True
        socket.send(self.launch)
        self.outbox.resume(Flow(self.number, 0, 0, FIRST_WINDOW, FIRST_WINDOW))
        self.attach(socket)

    def attach(self, socket: MessageSocket, peer: Flow | None = None) -> None:
        super().attach(socket, peer)
        if self.late:
            socket.send(EndOfInput(self.number))

    def as_acknowledged(self) -> Flow:
        """A position with no credit, at what the agent is known to have had."""
        return Flow(self.number, self.outbox.acked, self.outbox.acked, 0, FIRST_WINDOW)

    def on_item(self, item: Item) -> None:
        self.confirmed = True
        super().on_item(item)
        if type(item) is End:
            self._ended(item)

    def on_flow(self, flow: Flow) -> None:
        self.confirmed = True
        super().on_flow(flow)

    def request_stop(self, ending: Ending) -> None:
        self.stop = ending
        if not self.offered:
            self.end_here(ending, "")
        elif self.socket:
            self.socket.send(Cancel(self.number, ending))

    def end_here(self, ending: Ending, text: str, *, out_of_reach: bool = False) -> None:
        """End in the handler's place."""
        if self.inbox.end is None:
            self.out_of_reach = out_of_reach
            self.inbox.end = end = End(self.number, 0, ending, text)
            self.changed.notify()
            self._ended(end)

    def _ended(self, end: End) -> None:
        self.socket = None
        if self.on_end:
            self.on_end(end)

    # The capability's side.

    @property
    def replaying(self) -> bool:
        return self._replay is not None

    @property
    def delivered(self) -> bool:
        """Whether the agent has the launch, and all input that it has room for."""
        outbox = self.outbox
        waiting = outbox.pushed > outbox.acked and (outbox.sent > outbox.acked or outbox.credit > 0)
        return self.confirmed and not waiting

    def closed_error(self) -> BaseException | None:
        if (end := self.inbox.end) is None:
            return self._fault
        if end.ending is Ending.FINISHED:
            return TaskStreamClosedError("the handler has ended, and all its messages are read")
        self.halted = True
        return asyncio.CancelledError()

    def room_error(self) -> BaseException | None:
        if self.inbox.end is not None and self.inbox.end.ending is Ending.FINISHED:
            return TaskStreamClosedError("the handler has ended, and reads no more")
        return self.closed_error()

    def has_room(self) -> bool:
        if self.inbox.end is None:
            return self.outbox.has_room
        # Like a pipe's buffer: whether a last word beats the handler's end then changes nothing.
        return self._sent_to_nobody < FIRST_WINDOW

    async def give_way(self) -> None:
        await self._resources.right_of_way.give_way()

    def push(self, item: Item) -> None:
        if self.inbox.end is not None and self.outbox.pushed >= self.outbox.acked:
            self._sent_to_nobody += item.cost
        else:
            self.bytes_sent += item.cost
            super().push(item)

    def take(self) -> Item | None:
        if self._replay is not None:
            if item := next(self._replay, None):
                self.taken = item.seq
                return item
            self._replay = None
        # Only now, so that a capability has had its chance to checkpoint the item before.
        if self.unacked_bytes >= self.inbox.window * WINDOWS_HELD // 2:
            self._start_spill()
        if item := super().take():
            self.taken = item.seq
            self.unacked.append(item)
            self.unacked_bytes += item.cost
            self.bytes_read += item.cost
        return item

    def checkpointed(self, seq: int) -> None:
        self._checkpointed = seq
        self._acknowledge(seq)
        if self.spill and not self._spilling and self._replay is None and seq >= self.spill.last:
            self.spill.discard()

    async def stop_spilling(self) -> None:
        self._fault = self._fault or LimitError("the line is closed")
        if self._spilling:
            await asyncio.shield(self._spilling)

    async def let_go(self) -> None:
        """Leave the task to another node: release all but the spill that it will fetch."""
        spill, self.spill = self.spill, None
        self.detach()
        self.release()
        if spilling := self._spilling:
            spilling.cancel()
            await asyncio.wait([spilling])
            self._spilling = None
        if spill:
            await spill.let_go()

    def release(self) -> None:
        super().release()
        # Now, and not whenever the collector gets to the task: these can be tens of MiB.
        self.unacked.clear()
        self.inbox.items.clear()
        self.outbox.backlog.drop_through(self.outbox.pushed)
        self._replay = None
        self._fault = self._fault or LimitError("the line is closed")
        if self.spill:
            self.spill.close(self._spilling)

    def _acknowledge(self, seq: int) -> None:
        while self.unacked and self.unacked[0].seq <= seq:
            self.unacked_bytes -= self.unacked.popleft().cost
        if seq > self.inbox.acked:
            self.inbox.acked = seq
            self.send_flow()
        self.changed.notify()

    def _start_spill(self) -> None:
        if not (self._spilling or self.checkpointing or self._fault or self.inbox.end):
            self._spilling = asyncio.create_task(self._spill())

    async def _spill(self) -> None:
        resources = self._resources
        self.spill = spill = self.spill or resources.spills.open(self.task_id)
        quota = resources.limits.spill_per_task
        # A task that will not be replayed keeps only its latest output for a post-mortem.
        if spill.last <= self._checkpointed or (spill.size >= quota and not self._replayable):
            await spill.start_over()
        try:
            if spill.size >= quota:
                self._fault = LimitError(
                    f"The handler sent more than {format_size(quota)} with no checkpoint. "
                    "A resumable capability that streams must call checkpoint_if_due()."
                )
            elif items := list(self.unacked):
                resources.disk.claim(self.unacked_bytes)
                await spill.keep(items)
                self._acknowledge(items[-1].seq)
        except (OSError, ConsortiumError) as error:
            log.warning("Task %s waits, as its output cannot be stored: %s", self.task_id, error)
            await asyncio.sleep(_SPILL_RETRY_SECONDS)
        finally:
            self._spilling = None
            self.changed.notify()
