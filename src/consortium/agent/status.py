"""The note that a running agent keeps in its folder, for `consortium-agent status`."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from consortium.errors import ConflictError
from consortium.support.files import lock_folder

STATUS_FILE = "status.json"


class LinkStatus(msgspec.Struct):
    pid: int = 0
    connected: bool = False
    detail: str = "starting"


def write_status(folder: Path, connected: bool, detail: str) -> None:
    staged = folder / f".{STATUS_FILE}"
    # A full disk must not take the link down.
    with suppress(OSError):
        staged.write_bytes(msgspec.json.encode(LinkStatus(os.getpid(), connected, detail)))
        staged.replace(folder / STATUS_FILE)


def read_status(folder: Path) -> LinkStatus | None:
    """None if no agent runs on `folder`. The lock tells, since a killed agent leaves its note."""
    with suppress(ConflictError), lock_folder(folder, "agent"):
        return None
    try:
        return msgspec.json.decode((folder / STATUS_FILE).read_bytes(), type=LinkStatus)
    except (OSError, msgspec.DecodeError):
        return LinkStatus()
