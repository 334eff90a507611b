"""The closed set of things that one node asks of another. Each is safe to repeat."""

from typing import Generic, TypeVar

from msgspec import Raw, Struct

from consortium.protocol.access import NewToken
from consortium.protocol.messages import Enrol, Enrolled
from consortium.protocol.records import Artifact

Result = TypeVar("Result")


class Errand(Struct, Generic[Result], tag=True, array_like=True):
    pass


class Relay(Errand[Raw]):
    """An API call, which the sender has authenticated."""

    user: str
    token_id: str | None
    call: Raw
    depth: int


class CatchUp(Errand[None]):
    """Answered once the node has read all that was committed before."""


class HandOver(Errand[None]):
    agent_id: str
    to: int
    instance: str
    address: str
    """From where the agent has dialled the other node."""


class NameIdsInUse(Errand[set[str]]):
    pass


class Reload(Errand[list[str]]):
    actor: str


class GetGrowing(Errand[Artifact]):
    artifact_id: str


class ReadGrowing(Errand[bytes]):
    artifact_id: str
    offset: int
    size: int


# For the leader.


class Redeem(Errand[Enrolled]):
    request: Enrol
    address: str


class SignIn(Errand[NewToken]):
    proof: str
    address: str
    name: str | None


class GetAdminToken(Errand[str]):
    kept: str | None
