"""Write a capability: the server's half of a conversation with a handler on a host."""

from consortium.framework.agents.base import BaseAgentCapability
from consortium.framework.agents.context import Agent, Task
from consortium.framework.agents.events import EventLogger
from consortium.framework.agents.factories import (
    bidirectional_stream_capability,
    incoming_stream_capability,
    outgoing_stream_capability,
    request_response_capability,
    sequential_request_response_capability,
)
from consortium.framework.agents.models import (
    Failure,
    Success,
    TaskInputMessageModel,
    TaskLaunchMessageModel,
    TaskOutputMessageModel,
)
from consortium.framework.agents.platforms import SupportedOS
from consortium.framework.agents.services import ArtifactWriter, Services
from consortium.framework.signal_exceptions import AgentCapabilityLaunchError, TaskStreamClosedError
from consortium.protocol.payload import Payload

__all__ = [
    "Agent",
    "AgentCapabilityLaunchError",
    "ArtifactWriter",
    "BaseAgentCapability",
    "EventLogger",
    "Failure",
    "Payload",
    "Services",
    "Success",
    "SupportedOS",
    "Task",
    "TaskInputMessageModel",
    "TaskLaunchMessageModel",
    "TaskOutputMessageModel",
    "TaskStreamClosedError",
    "bidirectional_stream_capability",
    "incoming_stream_capability",
    "outgoing_stream_capability",
    "request_response_capability",
    "sequential_request_response_capability",
]
