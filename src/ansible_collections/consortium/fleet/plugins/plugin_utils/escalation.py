"""The exchange with sudo or su that comes before a command's own input and output. No I/O.

The program may or may not ask for a password, and it reads from the same pipe as the command. So
the password goes only after a prompt, and the input only after the success marker.
"""

import re
from typing import Any

from ansible.errors import AnsibleError


class Escalation:
    def __init__(self, become: Any, timeout: float) -> None:
        self.timeout = timeout
        self.succeeded = False
        self.refusal: str | None = None
        self.heard = {"stdout": b"", "stderr": b""}
        """Output so far, less the prompt and the marker."""
        self._become = become
        # With its line end, since a refusal from sudo quotes the whole command.
        self._marker = re.compile(re.escape(become.success.encode()) + rb"\r?\n")
        self._answered = False
        password = become.get_option("become_pass") if become.expect_prompt() else ""
        self._password = str(password).encode(errors="surrogateescape")
        if b"\n" in self._password or b"\r" in self._password:
            # What follows the break would reach the command, which may print it.
            raise AnsibleError(f"The {become.name} password cannot hold a line break.")

    @property
    def settled(self) -> bool:
        return self.succeeded or self.refusal is not None

    def announcing_on_stderr(self, command: str) -> str:
        """For a command whose stdout cannot be read while it runs."""
        return command.replace(self._become.success, f"{self._become.success} >&2")

    def hear(self, stream: str, data: bytes) -> bytes:
        """Take output, and return what to type in answer, if anything."""
        self.heard[stream], found = self._marker.subn(b"", self.heard[stream] + data, count=1)
        if found:
            self.succeeded = True
        elif self._become.check_password_prompt(self.heard[stream]):
            if self._password and not self._answered:
                self._answered, self.heard[stream] = True, b""
                return self._password + b"\n"
            self.refusal = self._complaint("Incorrect" if self._answered else "Missing")
        return b""

    def explain_failure(self) -> str:
        """Why a command ended with no success marker."""
        said = b"".join(self.heard.values())
        if self._become.check_incorrect_password(said):
            return self._complaint("Incorrect")
        if self._become.check_missing_password(said):
            return self._complaint("Missing")
        return self.refusal or f"{self._become.name} failed: {self._quoted()}"

    def explain_timeout(self) -> str:
        return (
            f"{self._become.name} neither asked for a password nor started the command within "
            f"{self.timeout} s. It said: {self._quoted()}"
        )

    def _complaint(self, kind: str) -> str:
        return f"{kind} {self._become.name} password"

    def _quoted(self) -> str:
        return b"".join(self.heard.values()).decode(errors="replace").strip() or "nothing."
