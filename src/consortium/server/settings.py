"""How a server is set up, and the limits that it keeps."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, get_type_hints

import msgspec

from consortium.errors import InvalidRequestError
from consortium.link.socket import HEARTBEAT_SECONDS
from consortium.protocol.limits import GIB, KIB, MIB
from consortium.server.quantities import DAY, count, duration, size
from consortium.support.addresses import Address
from consortium.support.toml_files import convert_table, parse_toml, read_text

CONFIGURATION_FILE = "server.toml"
KEYS_FOLDER = "keys"
SPILL_FOLDER = "spill"
DEFAULT_LISTEN = Address("127.0.0.1", 7440)
DEFAULT_AGENT_LISTEN = Address("127.0.0.1", 7441)
RENEWAL_SHARE = 0.25
"""A certificate is renewed by the time that this much of its life has passed."""


class Limits(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Sizes are in bytes, and times in seconds."""

    running_per_agent: Annotated[int, count(2048)] = 256
    """Further tasks wait in the agent's queue."""
    queued_per_agent: Annotated[int, count(1_000_000)] = 10_000
    """Past it a submission is refused, for all its targets."""
    events_per_task: Annotated[int, count(500_000)] = 100_000
    """The next event raises `LimitError` in the capability."""
    event_bytes_per_task: Annotated[int, size(KIB, 32 * MIB)] = 16 * MIB
    """The same for their size. A task and all its events must fit in one reply to the SDK."""
    artifacts_per_task: Annotated[int, count(10_000)] = 1000
    """The next artifact raises `LimitError`."""
    spill_per_task: Annotated[int, size(KIB)] = 1 * GIB
    """A resumable capability that reads this much with no checkpoint ends errored.

    Any other drops its older spill.
    """
    artifact_space: Annotated[int, size(KIB)] = 100 * GIB
    """Past it, writes to artifacts raise `LimitError`."""
    disk_reserve: Annotated[int, size()] = 64 * MIB
    """With less free, new tasks and artifact writes are refused, so that results still fit.

    At most a quarter of the disk counts.
    """
    drop_grace: Annotated[float, duration(0, DAY)] = 10
    """How long after an agent's link drops a new task still waits for it."""
    restart_grace: Annotated[float, duration(0, DAY)] = 20
    """The same after a server restart, counted from the latest agent to return."""
    stop_confirmation: Annotated[float, duration(0.1, DAY)] = 30
    """A cancel or timeout that the agent has not confirmed by then ends the task interrupted."""
    absence: Annotated[float, duration(0.1)] = 3600
    """A running task whose agent is away this long ends interrupted."""
    operator_absence: Annotated[float, duration(0.1, DAY)] = 60
    """How long a task's input, or an upload, waits for a client that has gone silent."""
    approval_wait: Annotated[float, duration(0.1)] = DAY
    """A task that nobody has approved by then expires."""
    heartbeat: Annotated[float, duration(0.1, 3600)] = HEARTBEAT_SECONDS
    """An idle link is pinged this often, and dropped if it does not answer.

    Agents take it up if it is shorter than their own. In a cluster it is at most 0.4 of `lease`.
    """
    lease: Annotated[float, duration(1, 3600)] = 6
    """In a cluster, how long a node may be silent before the others fence it off."""
    return_wait: Annotated[float, duration(0, DAY)] = 30
    """In a cluster, how long an agent is sent back to the node of a task that is not resumable."""
    blocked_loop: Annotated[float, duration(0.01, 3600)] = 1
    """A capability that holds the event loop this long is named in the log."""


class Certificates(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    agent_lifetime: Annotated[float, duration(2, needs_unit=True)] = 60 * DAY
    """A host can be off for three quarters of this, and still connect."""
    server_lifetime: Annotated[float, duration(2, needs_unit=True)] = 30 * DAY
    """The server's own certificate is renewed after a quarter of this, with no restart."""


class Retention(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How long, and how much of, finished work is kept."""

    task_age: Annotated[float, duration(3600, needs_unit=True)] = 90 * DAY
    """Tasks that ended this long ago are removed, with their events."""
    task_size: Annotated[int, size(MIB, needs_unit=True)] = 10 * GIB
    """Finished tasks are removed while all tasks and events together take more."""
    artifact_age: Annotated[float, duration(3600, needs_unit=True)] = 90 * DAY
    """Artifacts whose task ended, or that were uploaded, this long ago are removed."""
    audit_age: Annotated[float, duration(DAY, needs_unit=True)] = 400 * DAY
    """Records of the audit log are removed at this age."""
    artifact_size: Annotated[int | None, size(MIB, needs_unit=True)] = None
    """Artifacts are removed while together they take more.

    By default nine tenths of `artifact_space`, so that old artifacts make room for new.
    """


@dataclass(frozen=True)
class ServerSettings:
    data: Path
    listen: Address = DEFAULT_LISTEN
    agent_listen: Address = DEFAULT_AGENT_LISTEN
    advertise: tuple[Address, ...] = ()
    """Where agents dial, if that is not `agent_listen`."""
    capability_folders: tuple[Path, ...] = ()
    artifacts: str | None = None
    """A `file://` or `s3://` URL. By default artifacts are kept in the data folder."""
    database: str | None = None
    """A `postgresql://` URL, which makes the server a node of a cluster."""
    bus: str | None = None
    name: str | None = None
    """The node's. By default its host's, with the API's port."""
    limits: Limits | None = None
    """By default, those in the data folder's server.toml."""
    api_certificate: tuple[Path, Path] | None = None
    """The operator's own certificate chain for the API, and its key."""


class Configuration(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The data folder's server.toml, which need not exist."""

    # The options of `consortium server`.
    listen: str | None = None
    agent_listen: str | None = None
    advertise: list[str] | None = None
    capabilities: list[str] | None = None
    artifacts: str | None = None
    database: str | None = None
    bus: str | None = None
    name: str | None = None
    api_cert: str | None = None
    api_key: str | None = None
    log_format: Literal["text", "json"] | None = None

    limits: Limits = Limits()
    retention: Retention = Retention()
    certificates: Certificates = Certificates()


def read_configuration(data: Path) -> Configuration:
    path = data / CONFIGURATION_FILE
    tables = parse_toml(read_text(path), path) if os.path.lexists(path) else {}
    for name, kind in get_type_hints(Configuration).items():
        if isinstance(table := tables.get(name), dict):
            _read_quantities(table, kind, f"{path}, at {name}")
    return convert_table(tables, Configuration, path)


def _read_quantities(table: dict[str, Any], kind: type, place: str) -> None:
    for key, hint in get_type_hints(kind, include_extras=True).items():
        if key in table and (quantity := getattr(hint, "__metadata__", None)):
            try:
                table[key] = quantity[0].read(table[key])
            except InvalidRequestError as error:
                raise InvalidRequestError(f"{place}.{key}: {error}.") from None
