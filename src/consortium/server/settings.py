"""How a server is set up, and the limits that it keeps."""

from dataclasses import dataclass
from pathlib import Path

import msgspec

from consortium.link.socket import HEARTBEAT_SECONDS
from consortium.protocol.limits import GIB, MIB
from consortium.support.addresses import Address
from consortium.support.toml_files import read_toml

CONFIGURATION_FILE = "server.toml"
DEFAULT_LISTEN = Address("127.0.0.1", 7440)
DEFAULT_AGENT_LISTEN = Address("127.0.0.1", 7441)


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Sizes are in bytes, and times in seconds."""

    running_per_agent: int = 256
    """Further tasks wait in the agent's queue."""
    queued_per_agent: int = 10_000
    events_per_task: int = 100_000
    event_bytes_per_task: int = 16 * MIB
    artifacts_per_task: int = 1000
    spill_per_task: int = 1 * GIB
    artifact_space: int = 100 * GIB
    disk_reserve: int = 64 * MIB
    """With less free, new tasks and artifact writes are refused, so that results still fit."""
    drop_grace: float = 10
    """How long after an agent's link drops a new task still waits for it."""
    restart_grace: float = 20
    """The same after a server restart, for the agents that were online before it."""
    stop_confirmation: float = 30
    """A cancel or timeout that the agent has not confirmed by then ends the task interrupted."""
    absence: float = 3600
    """A running task whose agent is away this long ends interrupted."""
    operator_absence: float = 60
    """How long a task's input, or an upload, waits for a client that has gone silent."""
    heartbeat: float = HEARTBEAT_SECONDS


@dataclass(frozen=True)
class ServerSettings:
    data: Path
    listen: Address = DEFAULT_LISTEN
    agent_listen: Address = DEFAULT_AGENT_LISTEN
    advertise: tuple[Address, ...] = ()
    """Where agents dial, if that is not `agent_listen`."""
    capability_folders: tuple[Path, ...] = ()
    artifacts: str | None = None
    """A `file://` URL. By default artifacts are kept in the data folder."""
    limits: Limits | None = None
    """By default, those in the data folder's server.toml."""


class Configuration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The data folder's server.toml, which need not exist."""

    limits: Limits = Limits()


def read_configuration(data: Path) -> Configuration:
    path = data / CONFIGURATION_FILE
    return read_toml(path, Configuration) if path.exists() else Configuration()
