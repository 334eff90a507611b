"""Private PostgreSQL, NATS and S3 servers on loopback, each in a scratch folder of its own.

`with Postgres() as postgres:` starts one. Like any `Program`, it can be stopped or killed and
started again, and then has the same address and data.
"""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection
from importlib.util import find_spec
from pathlib import Path

import psutil

from tests.processes import PATIENCE, Program, free_address

_TOOLS = Path(__file__).parent.parent / ".tools"


class Service(Program):
    program: str
    elsewhere: list[Path]
    """Folders to look in after PATH."""
    source: str
    library: str

    def __init__(self):
        self._cleanup = ExitStack()
        # Not under pytest's folder, which PostgreSQL's own user could not enter.
        scratch = tempfile.TemporaryDirectory(prefix=f"consortium-{self.program}-")
        self._scratch = Path(self._cleanup.enter_context(scratch))
        super().__init__(None, self._scratch / self.program, [])
        self.folder.mkdir(mode=0o700)
        self.address = free_address(self._cleanup)
        self.host, self.port = self.address.split(":")

    @classmethod
    def find(cls):
        folders = [*os.get_exec_path(), *map(str, cls.elsewhere)]
        found = shutil.which(cls.program, path=os.pathsep.join(folders))
        return found and Path(found).resolve()

    @classmethod
    def missing(cls):
        """What must be installed first, if anything."""
        if not find_spec(cls.library):
            return f"{cls.library} (pip install -e '.[cluster]')"
        return None if cls.find() else f"{cls.program} ({cls.source})"

    def __enter__(self):
        with ExitStack() as on_failure:
            on_failure.push(self)
            self._cleanup.callback(self.close)
            self.args = [str(word) for word in (self.find(), *self._prepare())]
            self.start()
            on_failure.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def restart(self):
        self.stop()
        return self.start()

    def _prepare(self):
        """Sets up the folder, and returns the program's arguments."""
        raise NotImplementedError

    def _options(self):
        # A bare environment, so that no setting, proxy or credential of the developer's applies.
        # In a session of its own, it outlasts a Ctrl-C until those that use it have stopped.
        env = {"PATH": os.defpath, "HOME": str(self._scratch), "LC_ALL": "C"}
        return {"env": env, "cwd": self._scratch, "start_new_session": True}


class Postgres(Service):
    program = "postgres"
    elsewhere = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    source = "apt install postgresql"
    library = "psycopg"

    def __init__(self, **settings):
        super().__init__()
        self._password = secrets.token_hex(16)
        self._settings = {
            "listen_addresses": self.host,
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on",
            # Shared memory of this kind goes with the folder, even after a kill.
            "dynamic_shared_memory_type": "mmap",
            **settings,
        }

    def url(self, database="postgres"):
        return f"postgresql://consortium:{self._password}@{self.address}/{database}"

    def new_database(self):
        """The URL of an empty one."""
        name = f"fleet_{secrets.token_hex(6)}"
        self.query(f"CREATE DATABASE {name}")
        return self.url(name)

    def query(self, statement, url=None):
        """Runs one statement on a connection of its own, and returns any rows."""
        import psycopg

        with psycopg.connect(url or self.url(), autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def is_ready(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.query("SELECT 1")
        return False

    def stop(self):
        """A fast shutdown. SIGTERM would wait for every client to leave."""
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(PATIENCE)

    def kill(self):
        """A crash of all its processes, so the next start replays the log."""
        self.freeze()
        self._signal_workers(signal.SIGKILL)
        # Only the main process can reap them, and it will not start again beside their remains.
        self.process.send_signal(signal.SIGQUIT)
        self.thaw()
        self.process.wait(PATIENCE)

    def freeze(self):
        super().freeze()
        self._signal_workers(signal.SIGSTOP)

    def thaw(self):
        self._signal_workers(signal.SIGCONT)
        super().thaw()

    def _signal_workers(self, number):
        with suppress(psutil.NoSuchProcess):
            for worker in psutil.Process(self.pid).children():
                with suppress(psutil.NoSuchProcess):
                    worker.send_signal(number)

    def _prepare(self):
        password = self._scratch / "password"
        password.write_text(self._password)
        if user := self._options().get("user"):
            for path in (self._scratch, self.folder, password):
                shutil.chown(path, user)
        account = ["--username=consortium", f"--pwfile={password}", "--auth=scram-sha-256"]
        text = ["--encoding=UTF8", "--locale=C"]
        command = [self.find().with_name("initdb"), self.folder, "--no-sync", *account, *text]
        made = subprocess.run(command, capture_output=True, text=True, **self._options())
        assert made.returncode == 0, made.stderr
        return ["-D", self.folder, *(f"--{key}={value}" for key, value in self._settings.items())]

    def _options(self):
        # It refuses to run as root.
        unprivileged = {"user": "postgres", "group": "postgres", "extra_groups": []}
        return super()._options() | (unprivileged if os.geteuid() == 0 else {})


class Nats(Service):
    program = "nats-server"
    elsewhere = [Path("/usr/sbin")]
    source = "apt install nats-server"
    library = "nats"

    @property
    def url(self):
        return f"nats://{self.address}"

    def is_ready(self):
        with suppress(OSError), socket.create_connection((self.host, self.port), 1) as link:
            return link.recv(4) == b"INFO"
        return False

    def _prepare(self):
        return ["--addr", self.host, "--port", self.port]


class Seaweed(Service):
    program = "weed"
    elsewhere = [_TOOLS / "seaweedfs" / "bin"]
    source = "micromamba create -p ./.tools/seaweedfs -c conda-forge seaweedfs=4.09"
    library = "obstore"
    bucket = "consortium"

    def __init__(self):
        super().__init__()
        self._credentials = {
            "AWS_ACCESS_KEY_ID": "consortium",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        }
        self.environment = {
            **self._credentials,
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
        }
        """All that a client needs. With credentials given, none asks a metadata service."""
        self._filer = free_address(self._cleanup)

    def new_prefix(self):
        """The URL of an empty part of the bucket."""
        return f"s3://{self.bucket}/{secrets.token_hex(6)}"

    def is_ready(self):
        from obstore.exceptions import BaseError
        from obstore.store import S3Store

        with suppress(OSError, BaseError):
            # To SeaweedFS, a bucket is a folder under /buckets.
            with closing(HTTPConnection(self._filer, timeout=PATIENCE)) as filer:
                filer.request("POST", f"/buckets/{self.bucket}/")
                filer.getresponse()
            store = S3Store(
                self.bucket,
                config={k: v for k, v in self.environment.items() if k != "AWS_ALLOW_HTTP"},
                client_options={"allow_http": True},
                retry_config={"max_retries": 0},
            )
            # Version 4.18 takes one write, then holds the next until it is 15 s old. 4.09 does not.
            return [store.put("ready", b"ready") for _ in range(2)]
        return False

    def _prepare(self):
        def port():
            return free_address(self._cleanup).split(":")[1]

        options = {
            "dir": self.folder,
            "ip": self.host,
            "ip.bind": self.host,
            "master.peers": "none",
            "master.resumeState": "false",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 1024,
            "master.port": port(),
            "volume.port": port(),
            "volume.max": 64,
            "volume.preStopSeconds": 0,
            "filer.port": self._filer.split(":")[1],
            "filer.localSocket": self._scratch / "filer.sock",
            "s3": "true",
            "s3.port": self.port,
            "s3.port.iceberg": 0,
            "s3.localSocket": self._scratch / "s3.sock",
        }
        for part in ("master", "volume", "filer", "s3"):
            options[f"{part}.port.grpc"] = grpc = port()
            # No option moves these, and a kill leaves them behind.
            leftover = Path(f"/tmp/seaweedfs-{part}-grpc-{grpc}.sock")
            self._cleanup.callback(leftover.unlink, missing_ok=True)
        return ["server", *(f"-{name}={value}" for name, value in options.items())]

    def _options(self):
        options = super()._options()
        # By default a write waits, some ten seconds after a start, for seven volumes.
        options["env"] |= {**self._credentials, "WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        return options
