"""A real server process on loopback, for the fleet and history benchmarks."""

import http.client
import json
import ssl
import sys
import tempfile
import time
from pathlib import Path

import platformdirs
import psutil

from benchmarks.errors import BenchmarkError
from benchmarks.processes import LOOPBACK, Background, free_ports, stop
from benchmarks.workspace import filesystem
from consortium.support.profile import Profile

CACHE = platformdirs.user_cache_path("consortium-bench")


def folder_on_disk(cleanup, cache):
    cache.mkdir(parents=True, exist_ok=True)
    if filesystem(cache.resolve()) in ("tmpfs", "ramfs"):
        raise BenchmarkError(f"{cache} is in memory, where a sync is free. Pass another --cache.")
    return Path(cleanup.enter_context(tempfile.TemporaryDirectory("", "run-", cache)))


def cpu_seconds(programs):
    return sum(sum(psutil.Process(each.process.pid).cpu_times()[:2]) for each in programs)


class Node:
    def __init__(self, cleanup, folder):
        self.cleanup = cleanup
        self.data = folder / "server"
        self.profile_path = self.data / "admin.toml"
        self.port, self._agent_port = free_ports(2)

    def start(self, *options):
        """Returns the seconds until the server says that it is ready."""
        started = time.perf_counter()
        command = [sys.executable, "-m", "consortium", "server", "--data", self.data]
        command += ["--listen", f"{LOOPBACK}:{self.port}"]
        command += ["--agent-listen", f"{LOOPBACK}:{self._agent_port}", *options]
        self.program = Background(self.cleanup, self.data.with_suffix(".log"), command)
        self.program.wait_until(lambda: b"Ready." in self.program.log.read_bytes())
        return time.perf_counter() - started

    def stop(self):
        stop(self.program.process)

    def rest(self, token=None):
        rest = Rest(self.port, Profile.load(self.profile_path), token)
        self.cleanup.callback(rest.connection.close)
        return rest


class Rest:
    """One connection, kept open."""

    def __init__(self, port, profile, token):
        context = ssl.create_default_context(cafile=profile.ca)
        self.connection = http.client.HTTPSConnection(LOOPBACK, port, context=context, timeout=120)
        self._headers = {"Authorization": f"Bearer {token or profile.token}"}

    def send(self, method, path, body=None, **headers):
        """The response, with its `body` read."""
        self.connection.request(method, path, body, self._headers | headers)
        response = self.connection.getresponse()
        response.body = response.read()
        if response.status >= 300:
            raise BenchmarkError(
                f"{method} {path[:200]}: {response.status} {response.body[:300]!r}"
            )
        return response

    def sign_in(self, link):
        """From now on the console's pages can be fetched too."""
        self.connection.request("GET", link[link.index("/sign-in/") :])
        with self.connection.getresponse() as response:
            response.read()
            self._headers["Cookie"] = response.headers["Set-Cookie"].partition(";")[0]

    def get(self, path):
        """The seconds that it took, and the body."""
        started = time.perf_counter()
        response = self.send("GET", f"/api/v1{path}")
        seconds = time.perf_counter() - started
        kind, body = response.headers["Content-Type"], response.body
        return seconds, json.loads(body) if "/json" in kind else body.decode().splitlines()
