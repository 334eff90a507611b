"""What is measured, against whom, and the goals."""

from dataclasses import dataclass, field

OURS = "ours"
NEAR, FAR_HOST, FAR_SERVER = "near", "far", "farther"
ROUND_TRIP_MILLISECONDS = 50
FAR_ROUNDS = 3
"""With delay a round is long, and differs little from the last."""
BULK_ROUNDS_FACTOR = 3
"""A large copy over loopback differs from the last by up to half, on each side."""
RATE_UNITS = ("/s", "MiB/s")
# The figures of a load row: title, unit and upper limit.
LOAD_FIGURES = {
    "speed": ("speed", "MiB/s", None),
    "agent": ("peak agent RSS", "MiB", 120),
    "server": ("peak server RSS", "MiB", 250),
    "median": ("ping, median", "ms", 20),
    "p99": ("ping, p99", "ms", 20),
    "max": ("ping, max", "ms", 20),
    "standstill": ("longest standstill of the machine", "ms", None),
    "own_max": ("ping, max less standstills", "ms", 20),
}


@dataclass(frozen=True)
class Row:
    """A side takes part through the method that has the row's name, less its route."""

    name: str
    title: str
    unit: str
    # How many times better than each peer we aim to be; None only shows the peer.
    peers: dict[str, float | None] = field(default_factory=dict)
    limit: float | None = None
    heavy: bool = False
    route: str = NEAR

    @property
    def method(self):
        return self.name.removeprefix(f"{self.route}-").replace("-", "_")

    def rounds(self, scale):
        if self.route != NEAR:
            return FAR_ROUNDS
        return scale.rounds * (BULK_ROUNDS_FACTOR if self.unit == "MiB/s" else 1)


@dataclass(frozen=True)
class LoadRow:
    """One long transfer of ours, which gives all of LOAD_FIGURES."""

    name: str
    title: str
    method: str
    slow: bool
    peers = ()
    heavy = True
    route = NEAR


def rows_with_delay(route, where):
    log_peers = {"scp": 2, "scp -C": None}
    for name, title, unit, peers in (
        ("ping", "no-op round trip", "ms", {"asyncssh": None}),
        ("echo", "`echo hi` round trip", "ms", {"asyncssh": None}),
        ("cli", "whole CLI process", "ms", {"fresh ssh": None, "ssh": None}),
        ("cp-up", "{far_mebibytes} MiB, operator to host", "MiB/s", {"scp": 1}),
        ("cp-down", "{far_mebibytes} MiB, host to operator", "MiB/s", {"scp": 1}),
        ("log-up", "{far_mebibytes} MiB log, operator to host", "MiB/s", log_peers),
        ("log-down", "{far_mebibytes} MiB log, host to operator", "MiB/s", log_peers),
        ("output", "{far_mebibytes} MiB of output", "MiB/s", {"ssh": None}),
        # Not scp, which takes several round trips for each file.
        ("tree", "{tree_files} files of 4 KiB, up", "ms", {"rsync": None, "tar": None}),
    ):
        yield Row(f"{route}-{name}", f"{where}: {title}", unit, peers, heavy=True, route=route)


# Idle memory comes before any work, and the fleet after all that its hosts would disturb.
ROWS = (
    Row("agent-memory", "Idle agent, RSS", "MiB", {"salt": None}, limit=45),
    Row("server-memory", "Idle server, PSS", "MiB", {"salt": 2}),
    Row("ping", "No-op round trip", "ms", {"salt": 30, "asyncssh": 1}),
    Row("ping-rate", "No-ops a second", "/s", {"salt": None, "asyncssh": 4}),
    Row("echo", "`echo hi` round trip", "ms", {"salt": 20, "asyncssh": None}),
    Row("echo-rate", "`echo hi` a second", "/s", {"salt": None, "asyncssh": 1}),
    Row("cli", "Whole CLI process, `echo hi`", "ms", {"salt": 4, "fresh ssh": 1, "ssh": None}),
    Row("download", "{file_mebibytes} MiB, host to server", "MiB/s", {"salt": 4}),
    Row("cp-up", "{file_mebibytes} MiB, operator to host", "MiB/s", {"scp": 0.5}),
    Row("cp-down", "{file_mebibytes} MiB, host to operator", "MiB/s", {"scp": 0.5}),
    Row("output", "{file_mebibytes} MiB of output", "MiB/s", {"ssh": 0.5, "fresh ssh": None}),
    Row("tree", "{tree_files} files of 4 KiB, up", "ms", {"scp": 5, "rsync": 1, "tar": None}),
    Row("playbook", "An Ansible playbook of 20 tasks", "ms", {"ssh": 1}),
    LoadRow("load-download", "{load_mebibytes} MiB download", "load_download", slow=False),
    LoadRow("load-output", "{load_mebibytes} MiB output", "load_output", slow=False),
    LoadRow("slow-download", "{load_mebibytes} MiB download, slow", "load_download", slow=True),
    LoadRow("slow-output", "{load_mebibytes} MiB output, slow", "load_output", slow=True),
    Row("fleet", "`echo hi` on 20 hosts", "ms", {"salt": 15}, heavy=True),
    *rows_with_delay(FAR_HOST, "Far host"),
    *rows_with_delay(FAR_SERVER, "Far host and operator"),
)

SELECTIONS = {row.name: {row.name} for row in ROWS} | {
    "standard": {row.name for row in ROWS if not row.heavy},
    "load": {row.name for row in ROWS if isinstance(row, LoadRow)},
    FAR_HOST: {row.name for row in ROWS if row.route == FAR_HOST},
    FAR_SERVER: {row.name for row in ROWS if row.route == FAR_SERVER},
    "all": {row.name for row in ROWS},
}
