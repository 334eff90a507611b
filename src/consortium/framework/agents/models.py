"""The messages of a task, and its result."""

import copy
import uuid
from collections.abc import Mapping
from typing import Any, Self

from msgspec import Struct, structs

from consortium.protocol.payload import Payload, as_payload


class _Model(Struct, kw_only=True):
    task_id: uuid.UUID
    data: dict[str, Any] = {}
    payload: Payload | None = None

    def __post_init__(self) -> None:
        if self.payload is not None:
            self.payload = as_payload(self.payload)

    def model_copy(self, *, update: Mapping[str, Any] | None = None, deep: bool = False) -> Self:
        """A copy with the fields in `update` replaced, as pydantic spells it."""
        fields = self.model_dump() if deep else structs.asdict(self)
        return type(self)(**{**fields, **(update or {})})

    def model_dump(self) -> dict[str, Any]:
        """A copy of the fields, by name."""
        return copy.deepcopy(structs.asdict(self))


class TaskLaunchMessageModel(_Model, kw_only=True):
    """What starts the handler. `command` names the handler on the host."""

    command: str = ""
    arguments: dict[str, Any] = {}


class TaskInputMessageModel(_Model, kw_only=True):
    """A further message towards the handler."""


class TaskOutputMessageModel(_Model, kw_only=True):
    """A message from the handler."""

    success: bool = True
    message: str = ""


class Result:
    """Wraps a handler's message, or says its own. `message` and `data` override what it wraps."""

    __slots__ = ("data", "message", "task_output_message")

    def __init__(
        self,
        task_output_message: TaskOutputMessageModel | None = None,
        *,
        message: str | None = None,
        data: dict[str, Any] | None = None,
    ) -> None:
        wrapped = task_output_message
        if wrapped is not None and not isinstance(wrapped, TaskOutputMessageModel):
            raise TypeError(
                f"{type(self).__name__} wraps a TaskOutputMessageModel, not a "
                f"{type(wrapped).__name__}; for your own text write message=..."
            )
        self.task_output_message = wrapped
        self.message = message if message is not None else wrapped.message if wrapped else ""
        self.data = data if data is not None else wrapped.data if wrapped else {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(message={self.message!r}, data={self.data!r})"


class Success(Result):
    __slots__ = ()


class Failure(Result):
    __slots__ = ()


def result_of(reply: TaskOutputMessageModel) -> Success | Failure:
    return Success(reply) if reply.success else Failure(reply)
