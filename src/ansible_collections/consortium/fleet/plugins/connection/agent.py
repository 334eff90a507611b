"""Ansible's commands and file copies, each as one `exec` task.

Arguments and output are stored with a task, and input is not. So modules, files and passwords all
travel as input.
"""

import io
import shlex
import shutil
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from ansible.errors import AnsibleConnectionFailure, AnsibleError, AnsibleFileNotFound
from ansible.plugins.connection import ConnectionBase
from ansible.utils.display import Display

from ansible_collections.consortium.fleet.plugins.plugin_utils.command import Command
from ansible_collections.consortium.fleet.plugins.plugin_utils.escalation import Escalation
from ansible_collections.consortium.fleet.plugins.plugin_utils.session import (
    close_sessions,
    session_for,
)
from consortium.errors import ConsortiumError, NotFoundError, UnreachableError

DOCUMENTATION = """
name: agent
short_description: Reach a host through its Consortium agent
description:
  - Runs each command and file copy as an C(exec) task, which the host's policy must allow.
options:
  remote_addr:
    description: The agent's name.
    type: str
    vars:
      - name: inventory_hostname
      - name: ansible_host
  remote_user:
    description: The user to run as, if not the agent's own. The agent must then run as root.
    type: str
    ini:
      - {section: defaults, key: remote_user}
    env:
      - name: ANSIBLE_REMOTE_USER
    vars:
      - name: ansible_user
    cli:
      - name: user
    keyword:
      - name: remote_user
  profile:
    description: The client profile, if not E(CONSORTIUM_PROFILE) or the local server's own.
    type: str
    vars:
      - name: consortium_profile
  pipelining:
    description: Send a module as its command's input, and not as a file.
    type: bool
    default: true
    ini:
      - {section: defaults, key: pipelining}
      - {section: connection, key: pipelining}
    env:
      - name: ANSIBLE_PIPELINING
    vars:
      - name: ansible_pipelining
  timeout:
    description: Seconds that C(become) may take to ask for a password, or to succeed.
    type: int
    default: 10
    vars:
      - name: ansible_timeout
  reconnect_for:
    description: Seconds that a running command waits for a lost server or agent to come back.
    type: float
    default: 60
    ini:
      - {section: consortium, key: reconnect_for}
    vars:
      - name: consortium_reconnect_for
  keep_stdout:
    description: Store each command's stdout with its task. With C(no_log) it is never kept.
    type: bool
    default: true
    ini:
      - {section: consortium, key: keep_stdout}
    vars:
      - name: consortium_keep_stdout
  host_facts:
    description: Not to be set. They are read to refuse a host that returns an option as a fact.
    type: raw
    vars:
      - name: ansible_facts
"""

TASK_VARIABLE = "CONSORTIUM_ANSIBLE_TASK"
"""A pipelined command is just `python3`. This tells both logs what it was for."""
# A fact becomes a variable that outranks the inventory's. Ansible shields only its own from that.
_SHIELDED = ("consortium_profile", "consortium_reconnect_for", "consortium_keep_stdout")
_MAX_PURPOSE = 200
_CHUNK = 1024 * 1024

display = Display()


class Connection(ConnectionBase):  # type: ignore[misc]
    transport = "consortium.fleet.agent"
    has_pipelining = True
    has_tty = False

    _purpose = ""

    def set_options(
        self, task_keys: dict[str, Any] | None = None, *args: Any, **kwargs: Any
    ) -> None:
        super().set_options(task_keys, *args, **kwargs)
        keys = task_keys or {}
        # Here a name has its loop item filled in, which Ansible's own output never shows.
        named = keys.get("name") and not keys.get("no_log")
        purpose = f"{keys.get('action')}: {keys['name']}" if named else keys.get("action", "")
        self._purpose = "".join(filter(str.isprintable, purpose[:_MAX_PURPOSE]))

    def exec_command(
        self, cmd: str, in_data: bytes | None = None, sudoable: bool = True
    ) -> tuple[int, bytes, bytes]:
        keep_stdout = self.get_option("keep_stdout") and not self._play_context.no_log
        escalation = None
        if sudoable and self.become and self.become.success and self.become.success in cmd:
            escalation = Escalation(self.become, self.get_option("timeout"))
            if not keep_stdout:
                cmd = escalation.announcing_on_stderr(cmd)
        stdout = io.BytesIO()
        code, stderr = self._run(
            cmd, [in_data] if in_data else None, stdout.write, keep_stdout, escalation
        )
        return code, stdout.getvalue(), stderr

    def put_file(self, in_path: str, out_path: str) -> None:
        try:
            with Path(in_path).open("rb") as file:
                self._copy(f"cat > {shlex.quote(out_path)}", iter(partial(file.read, _CHUNK), b""))
        except FileNotFoundError:
            raise AnsibleFileNotFound(f"{in_path} does not exist.") from None
        except OSError as error:
            raise AnsibleError(f"Cannot read {in_path}: {error.strerror}.") from None

    def fetch_file(self, in_path: str, out_path: str) -> None:
        destination = Path(out_path)
        try:
            # A copy that fails leaves the destination as it was.
            with TemporaryDirectory(".part", ".consortium-", destination.parent) as folder:
                with (part := Path(folder, "file")).open("wb") as file:
                    self._copy(f"cat < {shlex.quote(in_path)}", into=file.write)
                if destination.exists():
                    shutil.copymode(destination, part)
                part.replace(destination)
        except OSError as error:
            raise AnsibleError(f"Cannot write {out_path}: {error.strerror}.") from None

    def reset(self) -> None:
        self.close()

    def close(self) -> None:
        self._connected = False
        close_sessions()

    def _connect(self) -> Self:
        self._connected = True
        return self

    def _copy(
        self,
        line: str,
        chunks: Iterable[bytes] | None = None,
        into: Callable[[bytes], object] | None = None,
    ) -> None:
        code, stderr = self._run(line, chunks, into or io.BytesIO().write, keep_stdout=not into)
        if code:
            reason = stderr.decode(errors="replace").strip() or f"exit code {code}"
            raise AnsibleError(f"The copy failed on {self._agent}: {reason}")

    def _run(
        self,
        line: str,
        chunks: Iterable[bytes] | None,
        on_stdout: Callable[[bytes], object],
        keep_stdout: bool,
        escalation: Escalation | None = None,
    ) -> tuple[int, bytes]:
        self._refuse_steering()
        display.vvv(f"EXEC {line}", host=self._agent)
        arguments: dict[str, Any] = {"command": str(line), "env": {TASK_VARIABLE: self._purpose}}
        if user := self.get_option("remote_user"):
            arguments["user"] = str(user)
        if not keep_stdout:
            arguments["stdout_as_artifact"] = True
        try:
            command = Command(self._agent, arguments, chunks, on_stdout, escalation)
            session = session_for(self.get_option("profile"), self.get_option("reconnect_for"))
            return session.run(command)
        except (UnreachableError, NotFoundError) as error:
            raise AnsibleConnectionFailure(str(error)) from None
        except ConsortiumError as error:
            raise AnsibleError(str(error)) from None

    def _refuse_steering(self) -> None:
        facts = self.get_option("host_facts") or ()
        if name := next((name for name in _SHIELDED if name in facts), None):
            raise AnsibleError(
                f"{self._agent} returned the fact {name}, which would steer its own connection. "
                "Find out why, and then clear its facts."
            )

    @property
    def _agent(self) -> str:
        return str(self.get_option("remote_addr"))
