"""A server and one agent in a temporary folder, linked over loopback as in production."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar, Unpack

from consortium.agent.enrolment import enrol
from consortium.agent.policy import write_policy
from consortium.agent.registry import Handler, HandlerRegistry
from consortium.agent.service import AgentService
from consortium.client.async_client import AsyncClient
from consortium.client.jobs import Arguments, SubmitOptions
from consortium.errors import InvalidRequestError, UnreachableError
from consortium.framework.agents import BaseAgentCapability
from consortium.protocol.invites import Invite
from consortium.protocol.records import Task
from consortium.server.app import Server
from consortium.server.settings import Limits, ServerSettings
from consortium.support.addresses import Address
from consortium.testing.cutting import CuttableUplink, Cutter, Direction

LINK_SECONDS = 30.0
_POLL_SECONDS = 0.002
_ANY_PORT = Address("127.0.0.1", 0)

T = TypeVar("T")
Folder = str | os.PathLike[str]


class Harness:
    """Use with `async with`. Leaving it stops both programs and deletes their folders.

    The agent's policy allows every handler that is not built in, and the built-ins in `allow`.
    """

    agent_name = "test-agent"
    agent_folder: Path
    server_folder: Path
    client: AsyncClient

    def __init__(
        self,
        capabilities: Iterable[type[BaseAgentCapability] | Folder] | Folder = (),
        handlers: Iterable[Handler | Folder] | Folder = (),
        allow: Sequence[str] = (),
        *,
        limits: Limits | None = None,
    ) -> None:
        self._capabilities, self._capability_folders = _split_off_folders(capabilities)
        self._handlers, self._handler_folders = _split_off_folders(handlers)
        for each in self._handlers:
            if not isinstance(each, Handler):
                raise TypeError(f'{each!r} is no handler: decorate it with @handler("NAME")')
        self._allow = allow
        self._limits = limits or Limits()
        self._cutter = Cutter()
        self.cuts = self._cutter.cuts
        """The cuts that have taken place, in order."""
        self._server_stack = AsyncExitStack()
        self._agent_stack = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self._registry = HandlerRegistry.load(self._handler_folders, self._handlers)
        async with AsyncExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="consortium-")))
            self.server_folder, self.agent_folder = folder / "server", folder / "agent"
            self._settings = ServerSettings(
                data=self.server_folder,
                listen=_ANY_PORT,
                agent_listen=_ANY_PORT,
                capability_folders=self._capability_folders,
                limits=self._limits,
            )
            stack.push_async_exit(self._server_stack)
            server = await self._start_server()
            self.client = AsyncClient.from_profile(server.profile_path)
            await stack.enter_async_context(self.client)
            if problems := (await self.client.server_info()).problems + self._registry.problems:
                raise InvalidRequestError("\n".join(problems))
            write_policy(self.agent_folder, [*self._allow, *self._registry.installed])
            invite = Invite.decode((await self.client.create_invite()).token)
            await enrol(self.agent_folder, invite, self.agent_name)
            stack.push_async_exit(self._agent_stack)
            await self._start_agent()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def run(
        self, capability: str, arguments: Arguments = None, **options: Unpack[SubmitOptions]
    ) -> Task:
        """Run a task on the agent, and return it in whichever state it ends."""
        return await self.client.run(self.agent_name, capability, arguments, **options)

    async def submit(
        self, capability: str, arguments: Arguments = None, **options: Unpack[SubmitOptions]
    ) -> Task:
        """Start a task on the agent. `client.wait(task.id)` gives its end."""
        return await self.client.submit(self.agent_name, capability, arguments, **options)

    def cut_link(self, at_message: int | None = None, towards: Direction = "server") -> None:
        """Drop the link now, or lose the Nth task message from now and drop it there.

        A launch, each piece of a streamed or large payload, a handler's end and a message that
        is sent again after a cut each count as one. The agent dials again at once.
        """
        if at_message is None:
            self._cutter.cut_now()
        else:
            self._cutter.plan(at_message, towards)

    async def restart_server(self) -> None:
        """Stop the server with no word to its tasks or the agent, and start it on its data."""
        await self._server_stack.aclose()
        await self._start_server()
        await self._until_linked()

    async def restart_agent(self) -> None:
        """Stop the agent with no time to drain, and start it again."""
        await self._agent_stack.aclose()
        await self._start_agent()

    async def _start_server(self) -> Server:
        server = Server(self._settings, capabilities=self._capabilities)
        await self._server_stack.enter_async_context(server)
        self._settings = replace(
            self._settings, listen=server.api_address, agent_listen=server.agent_address
        )
        return server

    async def _start_agent(self) -> None:
        uplink = partial(CuttableUplink, self._cutter)
        self._agent = AgentService(self.agent_folder, self._registry, drain=0, make_uplink=uplink)
        self._running = asyncio.create_task(self._agent.run())
        self._agent_stack.push_async_callback(self._stop_agent)
        await self._until_linked()

    async def _stop_agent(self) -> None:
        self._agent.stop()
        await self._running

    async def _until_linked(self) -> None:
        for _ in range(round(LINK_SECONDS / _POLL_SECONDS)):
            if self._running.done():
                self._running.result()
            if (runtime := self._agent.runtime) and runtime.socket:
                return
            await asyncio.sleep(_POLL_SECONDS)
        raise UnreachableError(f"The test's agent did not link up in {LINK_SECONDS:g} s.")


def run_capability(
    capability: type[BaseAgentCapability],
    handler: Handler | None = None,
    arguments: Arguments = None,
    *,
    allow: Sequence[str] = (),
    **options: Unpack[SubmitOptions],
) -> Task:
    """Run one task in a harness of its own, from code that does not use asyncio."""

    async def run() -> Task:
        async with Harness([capability], [handler] if handler else [], allow) as harness:
            return await harness.run(capability.name, arguments, **options)

    return asyncio.run(run())


def _split_off_folders(given: Iterable[T | Folder] | Folder) -> tuple[list[T], tuple[Path, ...]]:
    values: list[Any] = [given] if isinstance(given, str | os.PathLike) else list(given)
    folders = tuple(Path(each) for each in values if isinstance(each, str | os.PathLike))
    return [each for each in values if not isinstance(each, str | os.PathLike)], folders
