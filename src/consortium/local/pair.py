"""A server and one agent in this process, joined over loopback like any other two."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from consortium.agent.enrolment import enrol
from consortium.agent.identity import RECORD_FILE, Identity, is_enrolled
from consortium.agent.registry import HandlerRegistry
from consortium.agent.service import AgentService
from consortium.client import AsyncClient
from consortium.errors import ConflictError, NotFoundError
from consortium.protocol.invites import Invite, fingerprint
from consortium.server.app import Server
from consortium.server.settings import ServerSettings
from consortium.support.profile import ADMIN_PROFILE, Profile
from consortium.support.toml_files import read_text, read_toml, write_toml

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
            identity = _rejoin(agent_folder, str(server.agent_address))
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


def _rejoin(folder: Path, address: str) -> Identity:
    """Point the agent at the port that the server has this time."""
    identity = Identity.load(folder)
    if address not in identity.addresses:
        record = folder / RECORD_FILE
        write_toml(record, read_toml(record, dict) | {"addresses": [address]})
    return identity


def refuse_foreign_agent(agent_folder: Path, server_folder: Path) -> None:
    """The folder may hold this machine's real agent, which is not ours to run or change."""
    if not is_enrolled(agent_folder):
        return
    ours = ""
    with suppress(NotFoundError):
        ours = fingerprint(read_text(Path(Profile.load(server_folder / ADMIN_PROFILE).ca)))
    if fingerprint(Identity.load(agent_folder).ca_pem) != ours:
        raise ConflictError(
            f"The agent in {agent_folder} is enrolled with another server. "
            "Choose another folder with --data, or end that with `consortium-agent leave`."
        )
