"""The Python SDK. `AsyncClient` and `Client` have the same methods."""

from consortium.client.async_client import AsyncClient
from consortium.client.blocking import Client
from consortium.errors import ConsortiumError
from consortium.protocol.jobs import Forecast, Job, JobState, JobSummary, JobUpdate, Prospect
from consortium.protocol.records import (
    Agent,
    Artifact,
    Capability,
    Event,
    EventType,
    Invite,
    Output,
    Progress,
    Task,
    TaskSummary,
    Update,
)
from consortium.protocol.schedules import Schedule
from consortium.protocol.states import TaskState
from consortium.support.profile import Profile

__all__ = [
    "Agent",
    "Artifact",
    "AsyncClient",
    "Capability",
    "Client",
    "ConsortiumError",
    "Event",
    "EventType",
    "Forecast",
    "Invite",
    "Job",
    "JobState",
    "JobSummary",
    "JobUpdate",
    "Output",
    "Profile",
    "Progress",
    "Prospect",
    "Schedule",
    "Task",
    "TaskState",
    "TaskSummary",
    "Update",
]
