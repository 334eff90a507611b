"""A real server and real agents, as processes on loopback, for the end-to-end tests."""

import asyncio
import inspect
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import tomli_w

from consortium.agent.status import STATUS_FILE
from consortium.client import AsyncClient, Client, ConsortiumError
from consortium.errors import UnavailableError

SCRIPTS = Path(sysconfig.get_path("scripts"))
PATIENCE = 30.0
_POLL_SECONDS = 0.01


def wait_until(condition, timeout=PATIENCE):
    """Return the first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"not true after {timeout} s: {condition}"
        time.sleep(_POLL_SECONDS)
    return value


async def async_wait_until(condition, timeout=PATIENCE):
    """`wait_until` that lets the loop run. The condition may be plain or async."""
    deadline = time.monotonic() + timeout
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, f"not true after {timeout} s: {condition}"
        await asyncio.sleep(_POLL_SECONDS)


def free_address(cleanup):
    """A loopback HOST:PORT that no other test is given until the ExitStack closes."""
    holder = cleanup.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    address = "{}:{}".format(*holder.getsockname())
    # Only Linux lets a listener share a port with a socket that is merely bound.
    if sys.platform != "linux":
        holder.close()
    return address


class Program:
    """A process that can be stopped or killed, and started again with the same `args`."""

    def __init__(self, fleet, folder, args):
        self.folder = folder
        self.args = [str(arg) for arg in args]
        self.process = None
        self._fleet = fleet
        self._log = folder.with_name(f"{folder.name}.log")
        self._orphans = []

    @property
    def pid(self):
        return self.process.pid

    @property
    def running(self):
        return self.process is not None and self.process.poll() is None

    def start(self, wait=True):
        assert not self.running, "it is running already"
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(
                self.args, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self._options()
            )
        if wait:
            self.wait_ready()
        return self

    def wait_ready(self):
        try:
            wait_until(lambda: not self.running or self.is_ready())
        except AssertionError:
            raise AssertionError(f"{self.args} is not ready:\n{self.log()}") from None
        assert self.running, f"{self.args} exited with {self.process.returncode}:\n{self.log()}"

    def is_ready(self):
        raise NotImplementedError

    def stop(self):
        """Send SIGTERM, and return the exit code."""
        self._note_children()
        self.process.terminate()
        return self.process.wait(PATIENCE)

    def kill(self):
        """Send SIGKILL. As in a crash, its children live on, until the fleet closes."""
        self._note_children()
        self.process.kill()
        self.process.wait()

    def freeze(self):
        """Send SIGSTOP. Its sockets stay open, and say nothing."""
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def log(self):
        """All that it has printed, over all its starts."""
        return self._log.read_text(errors="replace")

    def close(self):
        if self.running:
            self.kill()
        for orphan in self._orphans:
            with suppress(psutil.Error):
                orphan.kill()

    def _options(self):
        return {"env": self._fleet.env, "cwd": self._fleet.folder}

    def _note_children(self):
        if self.running:
            with suppress(psutil.Error):
                self._orphans += psutil.Process(self.pid).children(recursive=True)


class ServerProcess(Program):
    def __init__(self, fleet, folder, api_address, agent_address, args, limits):
        listen = ["--listen", api_address, "--agent-listen", agent_address]
        command = [SCRIPTS / "consortium", "server", "--data", folder, *listen, *args]
        super().__init__(fleet, folder, command)
        self.profile = folder / "admin.toml"
        self.api_address = api_address
        self.agent_address = agent_address
        if limits:
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / "server.toml").write_text(tomli_w.dumps({"limits": limits}))

    def is_ready(self):
        # The profile outlives a server, so only an answer tells.
        with suppress(ConsortiumError), Client.from_profile(self.profile) as client:
            return client.server_info()
        return False


class AgentProcess(Program):
    def __init__(self, fleet, folder, args, name):
        super().__init__(fleet, folder, args)
        self.name = name

    def is_ready(self):
        # The server may still count a killed predecessor as online.
        with suppress(FileNotFoundError, UnavailableError):
            status = json.loads((self.folder / STATUS_FILE).read_bytes())
            if status["pid"] == self.pid and status["connected"]:
                return self._fleet.client().get_agent(self.name).online
        return False


class Fleet:
    """Keeps everything, the programs' default folders included, inside `folder`."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.profile = self.folder / "server" / "admin.toml"
        self.server = None
        self.agents = {}
        self._cleanup = ExitStack()
        self._client = None
        home = self.folder / "home"
        home.mkdir(parents=True, exist_ok=True)
        self.env = {
            **os.environ,
            "HOME": str(home),
            "XDG_DATA_HOME": str(home / ".local" / "share"),
            "CONSORTIUM_PROFILE": str(self.profile),
        }
        self.api_address = self.free_address()
        self.agent_address = self.free_address()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def free_address(self):
        return free_address(self._cleanup)

    def start_server(self, *args, limits=None):
        """`limits` is a dict for the `[limits]` table of server.toml."""
        addresses = self.api_address, self.agent_address
        self.server = ServerProcess(self, self.profile.parent, *addresses, args, limits)
        return self.start(self.server)

    def add_agent(self, name, *args, **options):
        """Enrol and start an agent, and wait until it is online."""
        return self.start(self.enrol_agent(name, *args, **options))

    def enrol_agent(self, name, allow=(), handlers=None, labels=None, args=(), proxy=None):
        """Returns it unstarted. `args` go to `consortium-agent start`."""
        if self.server is None:
            self.start_server()
        folder = self.folder / "agents" / name
        folder.parent.mkdir(exist_ok=True)
        token = self.client().create_invite(labels=labels).token
        options = ["--allow", ",".join(allow)] if allow else []
        options += ["--proxy", f"http://{proxy.address}"] if proxy else []
        enrolled = self.agent_cli("enroll", token, "--data", folder, "--name", name, *options)
        assert enrolled.returncode == 0, enrolled.stderr.decode()
        loading = ["--handlers", handlers] if handlers else []
        command = [SCRIPTS / "consortium-agent", "start", "--data", folder, *loading, *args]
        self.agents[name] = AgentProcess(self, folder, command, name)
        return self.agents[name]

    def start(self, program):
        self._cleanup.callback(program.close)
        return program.start()

    def client(self):
        """The administrator's blocking client. It is shared, and closes with the fleet."""
        if self._client is None:
            self._client = self._cleanup.enter_context(Client.from_profile(self.profile))
        return self._client

    def async_client(self):
        """A new one, for `async with`."""
        return AsyncClient.from_profile(self.profile)

    def cli(self, *args, input=None, **options):
        """Run `consortium` to its end. Output is bytes; `options` go to `subprocess.run`."""
        return self._run("consortium", args, input, options)

    def agent_cli(self, *args, input=None, **options):
        return self._run("consortium-agent", args, input, options)

    def spawn(self, program, *args, **options):
        """A Popen of `consortium` or `consortium-agent`, which is killed with the fleet."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [SCRIPTS / program, *map(str, args)],
            **{"env": self.env, "cwd": self.folder, **pipes, **options},
        )
        self._cleanup.enter_context(process)
        self._cleanup.callback(process.kill)
        return process

    def _run(self, program, args, input, options):
        return subprocess.run(
            [SCRIPTS / program, *map(str, args)],
            input=input or b"",
            capture_output=True,
            **{"env": self.env, "cwd": self.folder, "timeout": 2 * PATIENCE, **options},
        )
