"""The host's program, and what a handler's author imports from it."""

from consortium.agent.context import Input, TaskContext
from consortium.agent.policy import PolicyDeniedError, Rules
from consortium.agent.registry import Handler, handler
from consortium.errors import TaskStreamClosedError
from consortium.protocol.payload import Payload

__all__ = [
    "Handler",
    "Input",
    "Payload",
    "PolicyDeniedError",
    "Rules",
    "TaskContext",
    "TaskStreamClosedError",
    "handler",
]
