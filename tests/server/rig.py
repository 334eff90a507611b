"""A harness that shows its server, and what the server's tests share."""

import asyncio
import shutil
import ssl
import subprocess
from contextlib import contextmanager

import httpx
import pytest

from consortium.agent.enrolment import enrol
from consortium.protocol.invites import Invite
from tests.stage import Stage


class Rig(Stage):
    async def _start_server(self):
        self.server = await super()._start_server()
        return self.server

    async def enrol(self, name, token=None, **options):
        """Enrol one more agent, which never starts."""
        token = token or (await self.client.create_invite(**options)).token
        folder = self.agent_folder.with_name(
            f"agent-{len(list(self.agent_folder.parent.iterdir()))}"
        )
        folder.mkdir()
        return await enrol(folder, Invite.decode(token), name)

    def http(self):
        profile = self.client.profile
        return httpx.AsyncClient(
            base_url=f"{profile.url}/api/v1",
            headers={"Authorization": f"Bearer {profile.token}"},
            verify=ssl.create_default_context(cafile=profile.ca),
            trust_env=False,
            timeout=30,
        )


def held():
    """An event, and a capability or handler that returns once it is set."""
    release = asyncio.Event()

    async def wait(_):
        await release.wait()

    return release, wait


async def nothing(_):
    pass


@contextmanager
def small_disk(folder, megabytes):
    folder.mkdir(parents=True, exist_ok=True)
    command = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m", "tmpfs", folder]
    if not shutil.which("mount") or subprocess.run(command, capture_output=True).returncode:
        pytest.skip("a tmpfs cannot be mounted here")
    try:
        yield folder
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def fill(folder):
    """Take every free byte, and return the file that holds them."""
    ballast = folder / "ballast"
    with ballast.open("ab", buffering=0) as file, pytest.raises(OSError, match="No space"):
        while True:
            file.write(bytes(4096))
    return ballast
