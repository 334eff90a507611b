"""`consortium demo`: real tasks on a throwaway server and agent, each checked."""

import asyncio
import logging
import os
import shlex
import socket
import tempfile
from pathlib import Path

import click

from consortium.agent.policy import POLICY_FILE
from consortium.agent.registry import HandlerRegistry
from consortium.cli.transcript import show_to_end
from consortium.cli.watch import Watch
from consortium.client import AsyncClient, Task, TaskState
from consortium.errors import ConsortiumError
from consortium.protocol.limits import MIB
from consortium.server.settings import ServerSettings
from consortium.support import eventloop
from consortium.support.addresses import Address
from consortium.support.command_line import INTERRUPTED, say, set_up_logging, styled
from consortium.support.display import printable
from consortium.support.files import make_private_folder
from consortium.support.toml_files import write_toml

_ANY_PORT = Address("127.0.0.1", 0)
_SAMPLE_BYTES = 8 * MIB
_TASK_SECONDS = 60
_COUNTING = "for n in 1 2 3; do echo step $n; sleep 0.3; done"


@click.command("demo")
def command() -> int:
    """Run real tasks on a throwaway server and agent on loopback, then remove both."""
    set_up_logging(logging.WARNING)
    try:
        eventloop.run(_demonstrate())
    except asyncio.CancelledError:
        return INTERRUPTED
    say("\nAll went as expected, and the server, the agent and their files are gone.")
    say("To keep a pair running: consortium up")
    return 0


async def _demonstrate() -> None:
    this = asyncio.current_task()
    assert this
    eventloop.on_stop_signal(this.cancel)
    from consortium.local.pair import running_pair

    with tempfile.TemporaryDirectory(prefix="consortium-demo-") as temporary:
        folder = Path(temporary)
        sample, private = folder / "sample.bin", folder / "private.txt"
        sample.write_bytes(os.urandom(_SAMPLE_BYTES))
        private.write_text("Not for the server.\n")
        make_private_folder(folder / "agent")
        policy = {
            "allow": ["ping", "facts", "exec", "download"],
            "download": {"paths": [str(sample)]},
        }
        write_toml(folder / "agent" / POLICY_FILE, policy)
        settings = ServerSettings(folder / "server", _ANY_PORT, _ANY_PORT)
        async with running_pair(settings, folder / "agent", HandlerRegistry()) as pair:
            say(f"A server is at https://{pair.server.api_address}.")
            say(f"The agent {pair.agent_name} has enrolled, and dialled it over mutual TLS.")
            await _Tour(pair.client, pair.agent_name).take(sample, private)


class _Tour:
    def __init__(self, client: AsyncClient, agent: str) -> None:
        self._client = client
        self._agent = agent

    async def take(self, sample: Path, private: Path) -> None:
        await self._run("Check that the agent answers.", "ping")

        task = await self._run("Ask about its host.", "facts")
        _expect(task.data.get("hostname") == socket.gethostname(), "this host's name in the facts")

        task = await self._run(
            "Run a command. Its output comes live.", "exec", f"command={_COUNTING}"
        )
        _expect(task.data.get("stdout") == "step 1\nstep 2\nstep 3\n", "three lines of output")

        task = await self._run("Fetch a file.", "download", f"source={sample}")
        _expect(len(task.artifacts) == 1, "one artifact")
        copy = b"".join([chunk async for chunk in self._client.read_artifact(task.artifacts[0].id)])
        _expect(copy == sample.read_bytes(), "the artifact to equal the file")

        title = "The host's owner has the last word: its policy does not list this file."
        await self._run(title, "download", f"source={private}", state=TaskState.DENIED)

    async def _run(
        self, title: str, capability: str, *words: str, state: TaskState = TaskState.SUCCEEDED
    ) -> Task:
        typed = shlex.join(["consortium", "run", self._agent, capability, *words])
        say(styled(f"\n# {title}", dim=True))
        say(styled(f"$ {printable(typed)}", bold=True))
        watch = Watch(self._client)
        submitting = self._client.submit(
            self._agent, capability, words=words, timeout=_TASK_SECONDS
        )
        watch.add([await submitting])
        [task] = await show_to_end(watch)
        _expect(task.state is state, f"{capability} to end {state}, not {task.state}")
        return task


def _expect(holds: bool, what: str) -> None:
    if not holds:
        raise ConsortiumError(f"The demo failed: it expected {what}.")
