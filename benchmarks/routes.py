"""Where the operator, the server and the host are: on loopback, or across a link with delay."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from benchmarks.delay import DEVICE
from benchmarks.errors import BenchmarkError
from benchmarks.processes import CHECKOUT, LOOPBACK, run
from benchmarks.rows import FAR_HOST, FAR_SERVER, NEAR, ROUND_TRIP_MILLISECONDS


@dataclass(frozen=True)
class Place:
    address: str = LOOPBACK
    enter: tuple[str, ...] = ()
    """Put before a command, this runs it there."""


@dataclass(frozen=True)
class Route:
    name: str = NEAR
    operator: Place = Place()
    server: Place = Place()
    host: Place = Place()

    @property
    def peer_ends(self):
        """Where the client and the server of SSH run. Its one hop is far if any of ours is."""
        return self.server, self.host


def far_routes(workspace):
    """The link exists only between two namespaces of our own: the machine's network is unused."""
    if os.geteuid() != 0 or not all(map(shutil.which, ("ip", "unshare", "nsenter"))):
        raise BenchmarkError("The rows with delay need root, and ip, unshare and nsenter on PATH.")
    centre, _ = _namespace(workspace, "centre", "192.0.2.1")
    edge, path = _namespace(workspace, "edge", "192.0.2.2")
    command = (sys.executable, "-m", "benchmarks.delay", path, ROUND_TRIP_MILLISECONDS)
    relay = workspace.start("delay", *centre.enter, *command, cwd=CHECKOUT)
    relay.wait_until(lambda: b"Ready." in relay.log.read_bytes())
    # Both are up before either has an address: the relay cannot write to a device that is down.
    for place in (centre, edge):
        run(*place.enter, "ip", "link", "set", "lo", "up")
        run(*place.enter, "ip", "link", "set", DEVICE, "addrgenmode", "none")
        run(*place.enter, "ip", "link", "set", DEVICE, "txqueuelen", "10000", "up")
    for place in (centre, edge):
        run(*place.enter, "ip", "address", "add", f"{place.address}/24", "dev", DEVICE)
    return {
        FAR_HOST: Route(FAR_HOST, operator=centre, server=centre, host=edge),
        FAR_SERVER: Route(FAR_SERVER, operator=edge, server=centre, host=edge),
    }


def _namespace(workspace, name, address):
    holder = workspace.start(name, "unshare", "--net", "sleep", "infinity")
    path = Path(f"/proc/{holder.process.pid}/ns/net")
    holder.wait_until(lambda: not path.samefile("/proc/self/ns/net"))
    return Place(address, ("nsenter", f"--net={path}")), path
