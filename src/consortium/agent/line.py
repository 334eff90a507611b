"""The host's end of a task's conversation, which outlives the handler until the server has all."""

from consortium.agent.journal import Journal, SpooledBacklog
from consortium.errors import TaskStreamClosedError
from consortium.link.conversation import Conversation
from consortium.link.socket import MessageSocket
from consortium.protocol.channel import Inbox, Outbox, WindowPool
from consortium.protocol.limits import FIRST_WINDOW
from consortium.protocol.messages import End, Ending, Flow, Item, OpenTask

_RESTARTED = "The agent restarted while the task ran, so its outcome is unknown."


class HandlerLine(Conversation):
    def __init__(self, number: int, task_id: str, journal: Journal, pool: WindowPool) -> None:
        self.backlog = SpooledBacklog(journal, number, task_id)
        super().__init__(number, Outbox(self.backlog), Inbox(pool), journal.spool_folder)
        self.task_id = task_id
        self.ended = self.input_ended = self.closed = False
        self._journal = journal
        self._cut_short = False

    def recover(self) -> None:
        """Become the line of a task from before the agent's restart."""
        last = self.backlog.recover()
        first = self.backlog.file.first if self.backlog.file else 0
        self.outbox = Outbox(self.backlog, pushed=last.seq if last else 0, acked=max(first - 1, 0))
        self.ended = True
        self._cut_short = not isinstance(last, End)

    @property
    def moved_bulk(self) -> bool:
        return max(self.inbox.window, self.outbox.window) > FIRST_WINDOW

    def describe(self) -> OpenTask:
        return OpenTask(self.task_id, self.inbox.flow(self.number), self.outbox.acked)

    def attach(self, socket: MessageSocket, peer: Flow | None = None) -> None:
        if self._cut_short and peer is not None:
            self._cut_short = False
            # The server may hold later items than the spool, which were only ever in memory.
            if peer.received > self.outbox.pushed:
                self.backlog.delete_file()
                self.outbox = Outbox(self.backlog, pushed=peer.received, acked=peer.received)
            self.end(Ending.INTERRUPTED, _RESTARTED)
        super().attach(socket, peer)

    def detach(self) -> None:
        self.backlog.persist()
        super().detach()

    def on_item(self, item: Item) -> None:
        super().on_item(item)
        # A restart of the agent ends the task anyway, so input is as safe here as it can be.
        self.inbox.acked = item.seq

    def closed_error(self) -> BaseException | None:
        if self.closed or self.input_ended:
            return TaskStreamClosedError("the capability has ended")
        return None

    def has_room(self) -> bool:
        if self.ended:
            return False
        if self.socket is None and not self.closed:
            # While the link is down the spool takes the output, so that no command stalls.
            if self.backlog.size >= FIRST_WINDOW and self._journal.spool_free > 0:
                self.backlog.persist()
            return self.backlog.size < FIRST_WINDOW
        return self.backlog.size < FIRST_WINDOW if self.closed else self.outbox.has_room

    def room_error(self) -> BaseException | None:
        if self.ended:
            return TaskStreamClosedError("the handler has returned, and can send no more")
        return self.closed_error() if self.closed else None

    def end(self, ending: Ending, text: str = "") -> None:
        self.ended = True
        if ending is Ending.FINISHED:
            self.end_stream("the handler returned before it was sent")
        self.push(End(self.number, 0, ending, text[:8000]))
        if self.socket is None and not self.closed:
            self.backlog.persist()

    def close(self) -> None:
        """The server wants nothing more. What the handler still sends goes nowhere."""
        self.closed = True
        self.socket = None
        self.backlog.drop_through(self.outbox.pushed)
        self.changed.notify()
