"""The parts of the server that every task uses."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from consortium.protocol.channel import WindowPool
from consortium.server.access.directory import Directory
from consortium.server.access.sealing import Sealer
from consortium.server.artifacts.downloads import DownloadArea
from consortium.server.artifacts.service import Artifacts
from consortium.server.artifacts.spills import Spills
from consortium.server.catalogue import Catalogue
from consortium.server.fleet.roster import Roster
from consortium.server.right_of_way import RightOfWay
from consortium.server.settings import Limits
from consortium.server.store.database import Database
from consortium.server.store.disk import DiskGuard

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node


@dataclass(slots=True)
class Resources:
    limits: Limits
    database: Database
    disk: DiskGuard
    directory: Directory
    roster: Roster
    catalogue: Catalogue
    artifacts: Artifacts
    downloads: DownloadArea
    sealer: Sealer
    windows: WindowPool
    spills: Spills
    right_of_way: RightOfWay = field(default_factory=RightOfWay)
    node: "Node | None" = None
    """Set if the server is one of a cluster."""
    stopping: bool = False
    """The server is going down: tasks are left as they are, for the next start."""
