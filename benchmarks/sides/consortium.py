"""Our server and agents as a user starts them: TLS, the audit log and syncs all on."""

import compileall
import functools
import json
import os
import sys
from pathlib import Path

import consortium
from benchmarks import load
from benchmarks.calls import WarmClient, process_milliseconds
from benchmarks.errors import expect
from benchmarks.playbook import playbook_milliseconds
from benchmarks.processes import LOOPBACK, free_ports, run
from benchmarks.workspace import FLEET_HOSTS

CLI = Path(sys.executable).with_name("consortium")
AGENT = CLI.with_name("consortium-agent")
HOST = "host"
PINGS_IN_FLIGHT = 256
COMMANDS_IN_FLIGHT = 32


class Consortium:
    def __init__(self, workspace, route):
        self.workspace = workspace
        self.route = route
        self.versions = {"Consortium": consortium.__version__}
        self.copy = workspace.memory / "consortium-copy"
        self.folder = workspace.disk / route.name
        self.command = (*route.operator.enter, CLI)
        # An installed wheel has its bytecode; a checkout may not.
        compileall.compile_dir(Path(consortium.__file__).parent, quiet=1)
        profile = self.folder / "server" / "admin.toml"
        self.environment = os.environ | {"CONSORTIUM_PROFILE": str(profile)}
        api_port, agent_port = free_ports(2)
        address = route.server.address
        api_address = LOOPBACK if route.operator == route.server else address
        self.server = workspace.start(
            "consortium-server",
            *(*route.server.enter, CLI, "server", "--data", profile.parent),
            *("--listen", f"{api_address}:{api_port}", "--agent-listen", f"{address}:{agent_port}"),
            *("--artifacts", (workspace.memory / f"{route.name}-artifacts").as_uri()),
        )
        self.server.wait_until(profile.exists)
        self.agent = self._start_agent(HOST)
        self.client = WarmClient(
            workspace, sys.executable, "consortium", profile, HOST, enter=route.operator.enter
        )
        self.client.once("ping")

    def _cli(self, *arguments, **options):
        return run(*self.command, *arguments, env=self.environment, **options)

    def _start_agent(self, name):
        data = self.folder / "agents" / name
        _, token = self._cli("invite")
        program, allowed = (*self.route.host.enter, AGENT), "exec,download,upload"
        run(*program, "enroll", token.strip(), "--data", data, "--name", name, "--allow", allowed)
        agent = self.workspace.start(f"consortium-{name}", *program, "start", "--data", data)
        self._cli("agents", "wait", name)
        return agent

    @functools.cached_property
    def _fleet(self):
        for number in range(FLEET_HOSTS):
            self._start_agent(f"fleet-{number}")
        return "fleet-*"

    def _delete_artifacts(self):
        _, listing = self._cli("artifacts", "list", "--json")
        for line in listing.splitlines():
            self.client.once("delete", artifact=json.loads(line)["id"])

    def _check_copy(self, source):
        # First, since the server frees their space a moment later, which must not slow a peer.
        self._delete_artifacts()
        source.check_and_remove(self.copy)

    def agent_memory(self):
        return self.agent.mebibytes("rss")

    def server_memory(self):
        return self.server.mebibytes("pss")

    def ping(self):
        return self.client.milliseconds("ping")

    def ping_rate(self):
        return self.client.per_second("ping", PINGS_IN_FLIGHT)

    def echo(self):
        return self.client.milliseconds("echo")

    def echo_rate(self):
        return self.client.per_second("echo", COMMANDS_IN_FLIGHT)

    def cli(self):
        command = (*self.command, "exec", HOST, "--", "echo", "hi")
        return process_milliseconds(self.workspace, *command, env=self.environment)

    def fleet(self):
        return self.client.milliseconds("fleet", target=self._fleet, hosts=FLEET_HOSTS)

    def download(self):
        source = self.workspace.file
        seconds, artifact = self.client.once("download", source=str(source.path))
        expect("The artifact's size", artifact["size"], source.size)
        expect("The artifact's digest", artifact["digest"].removeprefix("blake3:"), source.digest)
        self._delete_artifacts()
        return source.speed(seconds)

    def cp_up(self):
        return self._up(self.workspace.file_for(self.route))

    def cp_down(self):
        return self._down(self.workspace.file_for(self.route))

    def log_up(self):
        return self._up(self.workspace.log)

    def log_down(self):
        return self._down(self.workspace.log)

    def _up(self, source):
        seconds, _ = self._cli("cp", source.path, f"{HOST}:{self.copy}")
        self._check_copy(source)
        return source.speed(seconds)

    def _down(self, source):
        seconds, _ = self._cli("cp", f"{HOST}:{source.path}", self.copy)
        self._check_copy(source)
        return source.speed(seconds)

    def output(self):
        source = self.workspace.file_for(self.route)
        with self.copy.open("wb") as copy:
            seconds, _ = self._cli("exec", HOST, "--", "cat", source.path, stdout=copy)
        self._check_copy(source)
        return source.speed(seconds)

    def tree(self):
        source = self.workspace.tree
        seconds, _ = self._cli("cp", "-r", source.path, f"{HOST}:{self.copy}")
        self._check_copy(source)
        return seconds * 1000

    def playbook(self):
        inventory = {"plugin": "consortium.fleet.agents", "target": HOST}
        folder = self.workspace.memory / "consortium-play"
        return playbook_milliseconds(folder, "bench.consortium.yml", inventory, self.environment)

    def _under_load(self, arguments, slow, **options):
        self.agent.reset_peak()
        self.server.reset_peak()
        start_reader = functools.partial(
            self.workspace.start,
            "consortium-reader",
            CLI,
            *arguments,
            env=self.environment,
            **options,
        )
        figures = load.ping_while_reading(self.workspace, self.client, start_reader, slow)
        figures["agent"] = self.agent.peak_mebibytes()
        figures["server"] = self.server.peak_mebibytes()
        self._check_copy(self.workspace.load)
        return figures

    def load_download(self, slow):
        return self._under_load(("cp", f"{HOST}:{self.workspace.load.path}", self.copy), slow)

    def load_output(self, slow):
        arguments = ("exec", HOST, "--", "cat", self.workspace.load.path)
        with self.copy.open("wb") as copy:
            return self._under_load(arguments, slow, stdout=copy)
