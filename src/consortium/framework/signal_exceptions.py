"""Exceptions by which a capability and the framework tell each other how a task stands."""

from consortium.errors import ConsortiumError, TaskStreamClosedError
from consortium.protocol.payload import PayloadError

__all__ = [
    "AgentCapabilityLaunchError",
    "CapabilityAuthorError",
    "PayloadError",
    "TaskStreamClosedError",
]


class AgentCapabilityLaunchError(ConsortiumError):
    """Raise from `on_launch` to end the task `denied`, with nothing sent."""

    def __init__(self, message: str = "The capability denied the launch.") -> None:
        super().__init__(message)
        self.message = message


class CapabilityAuthorError(ConsortiumError):
    """The capability used the API in a way that cannot work."""
