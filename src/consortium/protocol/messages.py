"""The closed set of messages on the link between an agent and the server.

A link opens with `Hello` and `Welcome`. After that, messages name their task by its launch
`number`, which counts up for each agent. *Items* (`Message`, `Piece`, `End`) are sequenced and
take credit; all others are control messages, which do neither.
"""

import shlex
from enum import IntEnum, StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from consortium.protocol.limits import ITEM_OVERHEAD, MAX_PIECE

VERSION = 1
LINK_PATH = "/link"
ENROL_PATH = "/enrol"
VERSION_HEADER = "Consortium-Protocol"
MAX_PROBLEM = 1024

Count = Annotated[int, Meta(ge=0, le=2**62)]
Word = Annotated[str, Meta(max_length=256)]
Words = Annotated[list[Word], Meta(max_length=1024)]
PieceBytes = Annotated[bytes, Meta(max_length=MAX_PIECE)]


class Wire(Struct, array_like=True, gc=False):
    pass


class Form(IntEnum):
    """How a message's payload travels."""

    WHOLE = 0
    SPLIT = 1
    """In memory at both ends; the rest follows as pieces."""
    STREAMED = 2


class Ending(StrEnum):
    """Why a handler ended. All but `FINISHED` are also the state that the task ends in."""

    FINISHED = "finished"
    FAILED = "failed"
    """The host has no such handler."""
    DENIED = "denied"
    CANCELLED = "cancelled"
    TIMED_OUT = "timed_out"
    INTERRUPTED = "interrupted"


class Message(Wire, tag=1):
    number: Count
    seq: Count
    success: bool
    text: str
    data: bytes
    """Encoded apart, so that bad data fails one task and not the link."""
    payload: PieceBytes | None
    form: Form

    @property
    def cost(self) -> int:
        return ITEM_OVERHEAD + len(self.text) + len(self.data) + len(self.payload or b"")


class Piece(Wire, tag=2):
    number: Count
    seq: Count
    payload: PieceBytes
    last: bool
    error: str = ""
    """Set on the last piece of a stream whose source failed."""

    @property
    def cost(self) -> int:
        return ITEM_OVERHEAD + len(self.payload) + len(self.error)


class End(Wire, tag=3):
    """A handler's last item. It needs no credit, so a task that reads nothing still ends."""

    number: Count
    seq: Count
    ending: Ending
    text: Annotated[str, Meta(max_length=8192)] = ""

    @property
    def cost(self) -> int:
        return 0


Item = Message | Piece | End


class Flow(Wire, tag=4):
    """A receiver's whole position, so that any one `Flow` is enough to resume from."""

    number: Count
    received: Count
    acked: Count
    """The sender may forget items up to here."""
    credit: int
    """Bytes that may be sent beyond `received`."""
    window: Count


class Launch(Wire, tag=5):
    number: Count
    task_id: str
    command: str
    arguments: bytes
    data: bytes
    payload: bytes | None
    timeout: float | None
    submitted_by: str
    secrets: list[str]
    """Texts that the host's log must mask."""


class Cancel(Wire, tag=6):
    """Stop the handler. Its `End` confirms."""

    number: Count
    ending: Ending


class EndOfInput(Wire, tag=7):
    """The capability is gone, but the handler may finish and its output is still wanted."""

    number: Count


class Close(Wire, tag=8):
    """The task's result is stored: the agent may forget it."""

    number: Count


class OpenTask(Wire):
    task_id: Word
    input: Flow
    forgotten: Count
    """Output up to here was acknowledged once, and cannot be sent again."""


class Status(Wire, tag=9):
    allowed: Words
    accepting: bool
    """False while the agent drains before it stops."""
    paused: bool = False
    """By the host's owner. It still takes launches, and denies each."""


class Hello(Wire, tag=10):
    instance: Word
    """New at each start of the agent's process."""
    mark: Count
    """The highest launch number that the agent has taken."""
    tasks: Annotated[list[OpenTask], Meta(max_length=100_000)]
    status: Status
    version: Word
    os: Word
    is_admin: bool
    facts: Annotated[bytes, Meta(max_length=16_384)]


class Welcome(Wire, tag=11):
    """The link is up. A task's output resumes at the first `Flow` for it."""

    heartbeat: Annotated[float, Meta(ge=0.1)]
    """The server's, in seconds. An agent whose own is longer takes this one."""


class Refusal(Wire, tag=12):
    """Why the server is about to close the connection."""

    code: str
    reason: str


class Enrol(Wire, tag=13):
    secret: Word
    name: Word
    signing_request: Annotated[str, Meta(max_length=8192)]


class Enrolled(Wire, tag=14):
    agent_id: str
    name: str
    certificate: str
    ca: str


class Authority(Wire, tag=15):
    """The server's first word to an enrolling host, which checks it against its invite."""

    certificates: Annotated[list[str], Meta(max_length=2)]
    """The CA, and during a rotation the old one too."""


class Renewal(Wire, tag=16):
    """A new certificate for the key that the agent has, and the one CA to trust from now on."""

    certificate: str
    ca: str


class Renewed(Wire, tag=17):
    problem: Annotated[str, Meta(max_length=MAX_PROBLEM)] = ""
    """Why the agent kept the certificate that it had."""


def how_to_rejoin(name: str, folder: object = "DIR") -> str:
    return (
        f"to rejoin, get a token from `consortium invite --replace {shlex.quote(name)}` and run "
        f"`consortium-agent enroll TOKEN --data {shlex.quote(str(folder))}` on the host"
    )


FromAgent = Message | Piece | End | Flow | Status | Hello | Renewed
FromServer = (
    Message | Piece | Flow | Launch | Cancel | EndOfInput | Close | Welcome | Refusal | Renewal
)
EnrolmentReply = Authority | Enrolled | Refusal
