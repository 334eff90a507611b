"""Capabilities of the common shapes, without writing a class.

Each factory takes the class attributes as keywords and returns a class. Callbacks get the running
capability first, and may be plain or `async`.
"""

import asyncio
import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sequence, Set
from typing import Any, NotRequired, TypeAlias, TypedDict, TypeVar, Unpack

from consortium.framework.agents.base import BaseAgentCapability
from consortium.framework.agents.models import (
    Failure,
    Success,
    TaskLaunchMessageModel,
    TaskOutputMessageModel,
    result_of,
)
from consortium.framework.agents.platforms import SupportedOS
from consortium.framework.options import Option
from consortium.framework.signal_exceptions import TaskStreamClosedError

T = TypeVar("T")
MaybeAwaitable: TypeAlias = Awaitable[T] | T
Outcome = Success | Failure | None
Outgoing = dict[str, Any] | bytes
"""A dict goes to the handler as a message's data, and bytes as its payload."""
OnMessage = Callable[[BaseAgentCapability, TaskOutputMessageModel], MaybeAwaitable[Outcome]]
Turn = Outgoing | Callable[[BaseAgentCapability, TaskOutputMessageModel], MaybeAwaitable[Outgoing]]
Source = Callable[[BaseAgentCapability], AsyncIterable[Outgoing]]


class Declaration(TypedDict):
    name: str
    description: NotRequired[str]
    authors: NotRequired[Set[str]]
    options: NotRequired[Iterable[Option]]
    requires_admin: NotRequired[bool]
    supported_oses: NotRequired[Set[SupportedOS]]
    mitre_attack_techniques: NotRequired[Iterable[str]]
    command: NotRequired[str]
    """The handler to run, if not the one of the capability's name."""
    on_launch: NotRequired[
        Callable[
            [BaseAgentCapability, TaskLaunchMessageModel], MaybeAwaitable[TaskLaunchMessageModel]
        ]
    ]


def request_response_capability(
    *,
    on_response: OnMessage | None = None,
    timeout: float | None = None,
    **declaration: Unpack[Declaration],
) -> type[BaseAgentCapability]:
    """One reply, which is the result unless `on_response` makes another of it."""

    async def on_execute(self: BaseAgentCapability) -> Outcome:
        reply = await self.recv_from_agent(timeout)
        return await _settled(on_response(self, reply)) if on_response else result_of(reply)

    return _make(declaration, on_execute, resumable=True)


def sequential_request_response_capability(
    *, turns: Sequence[Turn], timeout: float | None = None, **declaration: Unpack[Declaration]
) -> type[BaseAgentCapability]:
    """A reply to the launch, then one to each turn. The last, or the first failure, is the result.

    A turn is what to send, or a callback that makes it from the reply before.
    """

    async def on_execute(self: BaseAgentCapability) -> Outcome:
        reply = await self.recv_from_agent(timeout)
        for turn in turns:
            if not reply.success:
                break
            made: Any = turn(self, reply) if callable(turn) else turn
            outgoing: Outgoing = await _settled(made)
            reply = await self.send_and_recv_from_agent(*_parts(outgoing), timeout)
        return result_of(reply)

    return _make(declaration, on_execute)


def incoming_stream_capability(
    *,
    on_message: OnMessage | None = None,
    timeout: float | None = None,
    **declaration: Unpack[Declaration],
) -> type[BaseAgentCapability]:
    """Messages until the handler ends or fails, or `on_message` returns a result.

    Without `on_message`, payloads become live output and all else becomes events.
    """

    async def on_execute(self: BaseAgentCapability) -> Outcome:
        return await _receive_all(self, on_message or _show, timeout)

    return _make(declaration, on_execute)


def outgoing_stream_capability(
    *, source: Source, **declaration: Unpack[Declaration]
) -> type[BaseAgentCapability]:
    """Sends all that `source` yields, then `{"end": True}`. The one reply is the result."""
    return bidirectional_stream_capability(
        source=source, on_message=lambda _, reply: result_of(reply), **declaration
    )


def bidirectional_stream_capability(
    *, source: Source, on_message: OnMessage | None = None, **declaration: Unpack[Declaration]
) -> type[BaseAgentCapability]:
    """An outgoing stream and an incoming one at once. The incoming one decides the result."""

    async def on_execute(self: BaseAgentCapability) -> Outcome:
        receiving = asyncio.ensure_future(_receive_all(self, on_message or _show, None))
        sending = asyncio.ensure_future(_send_all(self, source))
        try:
            await asyncio.wait([receiving, sending], return_when=asyncio.FIRST_COMPLETED)
            if sending.done():
                sending.result()
            return await receiving
        finally:
            receiving.cancel()
            sending.cancel()

    return _make(declaration, on_execute)


def _make(
    declaration: Declaration,
    on_execute: Callable[[BaseAgentCapability], Awaitable[Outcome]],
    *,
    resumable: bool = False,
) -> type[BaseAgentCapability]:
    if unknown := declaration.keys() - Declaration.__annotations__.keys():
        raise TypeError(f"a capability factory takes no argument {min(unknown)!r}")
    attributes: dict[str, Any] = {**declaration, "on_execute": on_execute, "resumable": resumable}
    command, hook = attributes.pop("command", None), attributes.pop("on_launch", None)

    async def on_launch(self: BaseAgentCapability, message: TaskLaunchMessageModel) -> Any:
        message.command = command or message.command
        return await _settled(hook(self, message)) if hook else message

    # A class without on_launch saves each of its tasks a commit.
    if command or hook:
        attributes["on_launch"] = on_launch
    return type(str(declaration.get("name", "capability")), (BaseAgentCapability,), attributes)


async def _receive_all(
    capability: BaseAgentCapability, on_message: OnMessage, timeout: float | None
) -> Outcome:
    while True:
        try:
            message = await capability.recv_from_agent(timeout)
        except TaskStreamClosedError:
            return None
        if not message.success:
            return Failure(message)
        if (outcome := await _settled(on_message(capability, message))) is not None:
            return outcome


async def _send_all(capability: BaseAgentCapability, source: Source) -> None:
    try:
        async for outgoing in source(capability):
            await capability.send_to_agent(*_parts(outgoing))
        await capability.send_to_agent({"end": True})
    except TaskStreamClosedError:
        pass  # The handler's own last message says why it stopped reading.


async def _show(capability: BaseAgentCapability, message: TaskOutputMessageModel) -> None:
    if message.message or message.data:
        capability.event_logger.info(message.message, message.data)
    if message.payload:
        async for chunk in message.payload:
            await capability.write_output(chunk)


def _parts(outgoing: Outgoing) -> tuple[dict[str, Any] | None, bytes | None]:
    return (outgoing, None) if isinstance(outgoing, dict) else (None, outgoing)


async def _settled(value: T | Awaitable[T]) -> T:
    return await value if inspect.isawaitable(value) else value
