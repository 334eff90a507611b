"""The clients of the OpenSSH server. All but a fresh `ssh` use an open connection."""

import os
import shlex

from benchmarks.calls import WarmClient, process_milliseconds
from benchmarks.playbook import playbook_milliseconds
from benchmarks.processes import run
from benchmarks.sides.sshd import HOST

ASYNCSSH_VERSION = "2.26.0"
SESSIONS_IN_FLIGHT = 32


class AsyncSsh:
    def __init__(self, workspace, server):
        self.versions = {"asyncssh": ASYNCSSH_VERSION}
        python = workspace.environment("asyncssh", ASYNCSSH_VERSION) / "python"
        self.client = WarmClient(
            workspace, python, "asyncssh", server.client_config, HOST, enter=server.enter_client
        )
        self.client.once("ping")

    def ping(self):
        return self.client.milliseconds("ping")

    def ping_rate(self):
        return self.client.per_second("ping", SESSIONS_IN_FLIGHT)

    def echo(self):
        return self.client.milliseconds("echo")

    def echo_rate(self):
        return self.client.per_second("echo", SESSIONS_IN_FLIGHT)


class FreshSsh:
    def __init__(self, workspace, server):
        self.workspace = workspace
        self.versions = {}
        self.route = server.route
        self.copy = server.home / "copy"
        self.command = (*server.enter_client, "ssh", "-F", server.client_config, HOST)

    def cli(self):
        return process_milliseconds(self.workspace, *self.command, "echo hi")

    def output(self):
        source = self.workspace.file_for(self.route)
        with self.copy.open("wb") as copy:
            seconds, _ = run(*self.command, "cat", source.path, stdout=copy)
        source.check_and_remove(self.copy)
        return source.speed(seconds)


class Ssh(FreshSsh):
    """`ssh` through a control master, which the copying tools below share."""

    def __init__(self, workspace, server, compress=False):
        super().__init__(workspace, server)
        self.versions = {"OpenSSH": run("sh", "-c", "ssh -V 2>&1")[1].split()[0].split("_")[-1]}
        control = workspace.memory / f"{self.route.name}-ssh-control{'-C' * compress}"
        self.options = ("-F", str(server.client_config), "-o", f"ControlPath={control}")
        master = (*server.enter_client, "ssh", *self.options, "-CMN" if compress else "-MN", HOST)
        workspace.start("ssh-master", *master).wait_until(control.exists)
        self.command = ("ssh", *self.options, HOST)

    def playbook(self):
        # The master is open before the clock starts: ControlPersist at its best.
        variables = {"ansible_ssh_args": shlex.join(self.options), "ansible_pipelining": True}
        inventory = {"all": {"hosts": {HOST: variables}}}
        folder = self.workspace.memory / "ssh-play"
        return playbook_milliseconds(folder, "hosts.yml", inventory, os.environ)

    def time_copy(self, source, *command):
        seconds, _ = run(*command)
        source.check_and_remove(self.copy)
        return seconds


class Copier:
    def __init__(self, workspace, ssh):
        self.workspace = workspace
        self.versions = {}
        self.ssh = ssh
        self.remote_shell = shlex.join(("ssh", *ssh.options))
        self.remote_copy = f"{HOST}:{ssh.copy}"


class Scp(Copier):
    def _copy(self, source, *arguments):
        return self.ssh.time_copy(source, "scp", *self.ssh.options, *arguments)

    def cp_up(self):
        return self._up(self.workspace.file_for(self.ssh.route))

    def cp_down(self):
        return self._down(self.workspace.file_for(self.ssh.route))

    def log_up(self):
        return self._up(self.workspace.log)

    def log_down(self):
        return self._down(self.workspace.log)

    def _up(self, source):
        return source.speed(self._copy(source, source.path, self.remote_copy))

    def _down(self, source):
        return source.speed(self._copy(source, f"{HOST}:{source.path}", self.ssh.copy))

    def tree(self):
        source = self.workspace.tree
        return self._copy(source, "-r", source.path, self.remote_copy) * 1000


class Rsync(Copier):
    def __init__(self, workspace, ssh):
        super().__init__(workspace, ssh)
        self.versions = {"rsync": run("rsync", "--version")[1].split()[2]}

    def tree(self):
        source = self.workspace.tree
        command = ("rsync", "-a", "-e", self.remote_shell, f"{source.path}/", self.remote_copy)
        return self.ssh.time_copy(source, *command) * 1000


class Tar(Copier):
    def tree(self):
        source = self.workspace.tree
        unpack = f"mkdir {self.ssh.copy} && tar -xC {self.ssh.copy}"
        pipeline = f"tar -cC {source.path} . | {self.remote_shell} {HOST} '{unpack}'"
        return self.ssh.time_copy(source, "dash", "-c", pipeline) * 1000
