"""An OpenSSH server with one login, whose shell is dash and has no start-up files.

That user exists only in the server's own mount namespace, so the machine's accounts never change.
"""

import os
import pwd
import shutil
from pathlib import Path

from benchmarks.errors import BenchmarkError
from benchmarks.processes import free_ports, run

USER = "consortium-bench"
HOST = "bench"
PROGRAMS = ("sshd", "ssh", "scp", "ssh-keygen", "rsync", "tar", "dash", "unshare", "mount")
ALGORITHMS = "Ciphers aes128-gcm@openssh.com\nKexAlgorithms curve25519-sha256\n"
# Arguments: a passwd file, then the command to run.
WITH_PRIVATE_ACCOUNTS = """
mount --bind "$1" /etc/passwd && mount -t tmpfs -o mode=755 none /run && mkdir -m 755 /run/sshd &&
shift && exec "$@"
"""


class SshServer:
    def __init__(self, workspace, route):
        if missing := [name for name in PROGRAMS if not shutil.which(name)]:
            raise BenchmarkError(
                f"Not on PATH: {', '.join(missing)}. "
                "Install openssh-server and rsync and run as root, or pass --no-peers."
            )
        if os.geteuid() != 0:
            raise BenchmarkError("The SSH rows need root. Run as root, or pass --no-peers.")
        self.route = route
        client, self._place = route.peer_ends
        self.enter_client = client.enter
        self.folder = workspace.disk / f"{route.name}-ssh"
        self.folder.mkdir()
        self.home = workspace.memory / f"{route.name}-ssh-home"
        self.home.mkdir()
        self.client_config = self.folder / "ssh_config"
        (port,) = free_ports(1)
        self._write_keys()
        self._write_settings(port)
        server = workspace.start(
            "sshd",
            *self._place.enter,
            *("unshare", "--mount", "dash", "-c", WITH_PRIVATE_ACCOUNTS, "sshd", self._passwd()),
            *(shutil.which("sshd"), "-D", "-e", "-f", self.folder / "sshd_config"),
        )
        server.wait_until((self.folder / "pid").exists)

    def _passwd(self):
        taken = {user.pw_uid for user in pwd.getpwall()}
        uid = next(uid for uid in range(59000, 60000) if uid not in taken)
        for path in (self.home, *self.home.iterdir()):
            os.chown(path, uid, uid)
        passwd = self.folder / "passwd"
        login = f"{USER}:*:{uid}:{uid}::{self.home}:{shutil.which('dash')}\n"
        passwd.write_text(login + Path("/etc/passwd").read_text())
        passwd.chmod(0o644)
        return passwd

    def _write_keys(self):
        for name in ("host_key", "user_key"):
            run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / name)
        shutil.copy(self.folder / "user_key.pub", self.home / "authorized_keys")
        (self.folder / "known_hosts").write_text("* " + (self.folder / "host_key.pub").read_text())

    def _write_settings(self, port):
        (self.folder / "sshd_config").write_text(
            f"""{ALGORITHMS}
            ListenAddress {self._place.address}:{port}
            HostKey "{self.folder}/host_key"
            AuthorizedKeysFile authorized_keys
            AllowUsers {USER}
            AuthenticationMethods publickey
            StrictModes no
            UsePAM no
            UseDNS no
            PidFile "{self.folder}/pid"
            LogLevel ERROR
            MaxSessions 256
            Subsystem sftp internal-sftp
            """
        )
        self.client_config.write_text(
            f"""{ALGORITHMS}
            Hostname {self._place.address}
            Port {port}
            User {USER}
            IdentityFile "{self.folder}/user_key"
            IdentitiesOnly yes
            IdentityAgent none
            UserKnownHostsFile "{self.folder}/known_hosts"
            Compression no
            BatchMode yes
            """
        )
