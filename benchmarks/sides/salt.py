"""A Salt master and minions, set for their best speed."""

import functools
import getpass
import json

from benchmarks.calls import WarmClient, process_milliseconds
from benchmarks.processes import LOOPBACK, MIB, free_ports, listening
from benchmarks.workspace import FLEET_HOSTS

VERSION = "3008.4"
HOST = "host"
JOBS_IN_FLIGHT = 4  # Many more stall it.

COMMON_SETTINGS = {
    # These would look up names, probe hardware and dial a cloud's metadata address.
    "enable_fqdns_grains": False,
    "enable_gpu_grains": False,
    "metadata_server_grains": False,
    "file_buffer_size": 4 * MIB,
    "file_recv_max_size": 8192,
    # Both are taken to be under root_dir. A socket's path has room for about 100 characters.
    "cachedir": "cache",
    "sock_dir": "s",
}


class Salt:
    def __init__(self, workspace):
        self.workspace = workspace
        self.versions = {"Salt": VERSION}
        self.bin = workspace.environment("salt", VERSION)
        self.publish_port, self.return_port = free_ports(2)
        self.root = self._configure(
            "master",
            "master",
            interface=LOOPBACK,
            ret_port=self.return_port,
            auto_accept=True,
            file_recv=True,
        )
        # The job cache stays on disk, like our database; only pushed files go to tmpfs.
        self.pushed = workspace.memory / "salt-pushed"
        self.pushed.mkdir()
        link = self.root / "cache/minions" / HOST / "files"
        link.parent.mkdir(parents=True)
        link.symlink_to(self.pushed)

        self.master = workspace.start("salt-master", self.bin / "salt-master", "-c", self.root)
        self.master.wait_until(lambda: listening(self.return_port))
        self.client = WarmClient(workspace, self.bin / "python", "salt", self.root / "master", HOST)
        self.minion = self._start_minion(HOST)

    def _configure(self, name, role, **settings):
        root = self.workspace.disk / "salt" / name
        root.mkdir(parents=True)
        settings |= COMMON_SETTINGS
        settings |= {
            "root_dir": str(root),
            "user": getpass.getuser(),
            "publish_port": self.publish_port,
        }
        (root / role).write_text(json.dumps(settings))  # JSON is also YAML.
        return root

    def _start_minion(self, name):
        root = self._configure(
            name,
            "minion",
            id=name,
            master=LOOPBACK,
            master_port=self.return_port,
            multiprocessing=False,
        )
        minion = self.workspace.start(
            f"salt-{name}", self.bin / "salt-minion", "-c", root, "--disable-keepalive"
        )
        minion.wait_until((self.root / "etc/salt/pki/master/minions" / name).exists)
        minion.wait_until(lambda: self.client.once("answering", target=name)[1])
        return minion

    @functools.cached_property
    def _fleet(self):
        for number in range(FLEET_HOSTS):
            self._start_minion(f"fleet-{number}")
        return "fleet-*"

    def agent_memory(self):
        return self.minion.mebibytes("rss")

    def server_memory(self):
        return self.master.mebibytes("pss")

    def ping(self):
        return self.client.milliseconds("ping")

    def ping_rate(self):
        return self.client.per_second("ping", JOBS_IN_FLIGHT)

    def echo(self):
        return self.client.milliseconds("echo")

    def echo_rate(self):
        return self.client.per_second("echo", JOBS_IN_FLIGHT)

    def cli(self):
        command = (self.bin / "salt", "-c", self.root, "--out=txt", HOST, "cmd.run", "echo hi")
        return process_milliseconds(self.workspace, *command, prints=f"{HOST}: hi\n")

    def fleet(self):
        return self.client.milliseconds("fleet", target=self._fleet, hosts=FLEET_HOSTS)

    def download(self):
        source = self.workspace.file
        seconds, _ = self.client.once("download", source=str(source.path))
        source.check_and_remove(self.pushed / source.path.relative_to("/"))
        return source.speed(seconds)
