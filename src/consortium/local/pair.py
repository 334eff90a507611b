"""A server and one agent in this process, joined over loopback like any other two."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from consortium.agent.certificate import expiry
from consortium.agent.enrolment import enrol, rejoin
from consortium.agent.identity import Identity, change_record, is_enrolled
from consortium.agent.registry import HandlerRegistry
from consortium.agent.service import AgentService
from consortium.client import AsyncClient
from consortium.errors import ConflictError
from consortium.protocol.invites import Invite
from consortium.server.app import Server
from consortium.server.certificates.authority import trusts
from consortium.server.settings import KEYS_FOLDER, ServerSettings

AGENT_NAME = "local"
_ONLINE_SECONDS = 15


@dataclass(frozen=True)
class Pair:
    server: Server
    client: AsyncClient
    agent_name: str
    agent: AgentService
    agent_running: asyncio.Task[None]


@asynccontextmanager
async def running_pair(
    settings: ServerSettings, agent_folder: Path, handlers: HandlerRegistry
) -> AsyncIterator[Pair]:
    """Enters once the agent is online. The caller has written the agent's policy."""
    async with Server(settings) as server, AsyncClient.from_profile(server.profile_path) as client:
        if is_enrolled(agent_folder):
            identity = await _resume(agent_folder, client, str(server.agent_address))
        else:
            identity = await _enrol(agent_folder, client)
        agent = AgentService(agent_folder, handlers)
        running = asyncio.create_task(agent.run())
        online = asyncio.create_task(client.wait_for_agents(identity.name, _ONLINE_SECONDS))
        try:
            await asyncio.wait([running, online], return_when=asyncio.FIRST_COMPLETED)
            await (online if online.done() else running)
            yield Pair(server, client, identity.name, agent, running)
        finally:
            online.cancel()
            agent.stop()
            await running


async def _enrol(folder: Path, client: AsyncClient) -> Identity:
    # The server still knows an agent whose folder was deleted.
    known = any(agent.name == AGENT_NAME for agent in await client.list_agents())
    invite = await client.create_invite(ttl=60, replace=AGENT_NAME if known else None)
    return await enrol(folder, Invite.decode(invite.token), AGENT_NAME)


async def _resume(folder: Path, client: AsyncClient, address: str) -> Identity:
    """Point the agent at the port that the server has this time, however long ago the last was."""
    identity = Identity.load(folder)
    if (end := expiry(identity)) is not None and end < time.time() + _ONLINE_SECONDS:
        invite = await client.create_invite(ttl=60, replace=identity.name)
        identity = await rejoin(identity, Invite.decode(invite.token))
    if address not in identity.addresses:
        change_record(folder, addresses=[address])
    return identity


def refuse_foreign_agent(agent_folder: Path, server_folder: Path) -> None:
    """The folder may hold this machine's real agent, which is not ours to run or change."""
    if not is_enrolled(agent_folder):
        return
    if not trusts(server_folder / KEYS_FOLDER, Identity.load(agent_folder).ca_pem):
        raise ConflictError(
            f"The agent in {agent_folder} is enrolled with another server. "
            "Choose another folder with --data, or end that with `consortium-agent leave`."
        )
