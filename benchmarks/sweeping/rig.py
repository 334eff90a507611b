"""A fresh server and one agent, and the five ways in which the sweep talks to them."""

import asyncio
import functools
import inspect
import os
import subprocess
from pathlib import Path

import msgspec

from benchmarks.errors import BenchmarkError
from benchmarks.fleet import start_crowds, wait_for_all
from benchmarks.node import Node
from benchmarks.processes import run
from benchmarks.sides.consortium import AGENT, CLI, HOST
from consortium.client import AsyncClient, Client

PLUGINS = Path(__file__).with_name("plugins")
ALLOWED = "exec,shell,download,upload,tail,ls,processes,repeat,mirror"
CROWD = 1000


class Awaited:
    """An `AsyncClient` on this thread, so that one script times both SDKs."""

    def __init__(self, cleanup, profile):
        self.run_async = cleanup.enter_context(asyncio.Runner()).get_loop().run_until_complete
        self.client = AsyncClient(profile)
        cleanup.callback(self.close)

    def __getattr__(self, name):
        async def call(*arguments, **options):
            started = getattr(self.client, name)(*arguments, **options)
            return (
                [each async for each in started] if inspect.isasyncgen(started) else await started
            )

        return lambda *arguments, **options: self.run_async(call(*arguments, **options))


class Rig:
    def __init__(self, workspace):
        self.workspace, self.memory, cleanup = workspace, workspace.memory, workspace.cleanup
        self.node = Node(cleanup, workspace.disk)
        self.node.start("--capabilities", PLUGINS)
        self.environment = os.environ | {"CONSORTIUM_PROFILE": str(self.node.profile_path)}
        self.sdk = cleanup.enter_context(Client.from_profile(self.node.profile_path))
        self.awaited = Awaited(cleanup, self.sdk.profile)
        self.http = self.node.rest()
        self.http.sign_in(self.sdk.create_sign_in_link().url)
        data, token = workspace.disk / "agent", self.sdk.create_invite().token
        run(AGENT, "enroll", token, "--data", data, "--name", HOST, "--allow", ALLOWED)
        command = (AGENT, "start", "--data", data, "--handlers", PLUGINS)
        # No start-up files, which would be most of a shell's time.
        plain = os.environ | {"HOME": str(self.memory)}
        self.agent = workspace.start("agent", *command, env=plain)
        self.sdk.wait_for_agents(HOST)

    def warm(self):
        """Connections that sat idle may have been closed."""
        self.awaited.server_info()
        try:
            self.rest("GET /server")
        except OSError:
            self.http.connection.close()
            self.rest("GET /server")

    def cli(self, *words, stream="stdout", stdin=None):
        given = {"stdin": subprocess.DEVNULL} if stdin is None else {"input": stdin}
        command = [str(word) for word in (CLI, *words)]
        done = subprocess.run(command, capture_output=True, env=self.environment, **given)
        if done.returncode:
            raise BenchmarkError(f"{command[1:4]} exited {done.returncode}: {done.stderr[-500:]!r}")
        return getattr(done, stream)

    def rest(self, request, body=None, **headers):
        method, path = request.split()
        if isinstance(body, dict):
            body = msgspec.json.encode(body)
        return self.http.send(method, f"/api/v1{path}", body, **headers).body

    def json(self, request, body=None):
        return msgspec.json.decode(self.rest(request, body))

    def page(self, path):
        return self.http.send("GET", path).body

    @functools.cached_property
    def _crowd(self):
        crowds = start_crowds(self.workspace.cleanup, self.node, self.memory, CROWD)
        wait_for_all(self.node, crowds, CROWD + 1)
        return crowds

    def hosts(self, count):
        """A target for this many simulated agents: a power of ten."""
        assert self._crowd
        return "host-" + ("?" * (len(str(count)) - 1)).rjust(5, "0")
