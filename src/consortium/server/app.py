"""The server's parts, put together and taken down in order."""

import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from typing import Self

from consortium.errors import ConsortiumError
from consortium.framework.agents import BaseAgentCapability
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import MIB
from consortium.server import ports
from consortium.server.access.authority import Authority
from consortium.server.access.sealing import Sealer
from consortium.server.access.tokens import Tokens
from consortium.server.api.listener import ApiListener
from consortium.server.api.operations import Operations
from consortium.server.artifacts.downloads import DownloadArea
from consortium.server.artifacts.service import Artifacts
from consortium.server.artifacts.store import open_store
from consortium.server.artifacts.uploads import Uploads
from consortium.server.catalogue import Catalogue
from consortium.server.fleet.invites import Invites
from consortium.server.fleet.roster import Roster
from consortium.server.gateway.listener import Gateway
from consortium.server.settings import ServerSettings, read_configuration
from consortium.server.store.database import Database
from consortium.server.store.disk import DiskGuard
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.service import Tasks
from consortium.support.addresses import Address
from consortium.support.files import lock_folder, make_private_folder
from consortium.support.profile import ADMIN_PROFILE, Profile
from consortium.support.toml_files import write_toml

KEYS_FOLDER = "keys"
WINDOW_POOL = 64 * MIB

log = logging.getLogger("consortium.server")


class Server:
    """Ready when entered. Leaving it ends no task: the next start takes them up."""

    api_address: Address
    agent_address: Address
    resources: Resources
    tasks: Tasks

    def __init__(
        self, settings: ServerSettings, capabilities: Iterable[type[BaseAgentCapability]] = ()
    ) -> None:
        self._settings = settings
        self._capabilities = capabilities
        self._data = settings.data.absolute()
        self.profile_path = self._data / ADMIN_PROFILE

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            await self._start(stack)
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stack.aclose()

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, data = self._settings, self._data
        stack.enter_context(lock_folder(data, "server"))
        api_socket = stack.enter_context(ports.bind(settings.listen, "--listen"))
        agent_socket = stack.enter_context(ports.bind(settings.agent_listen, "--agent-listen"))
        self.api_address = ports.bound_address(settings.listen, api_socket)
        self.agent_address = ports.bound_address(settings.agent_listen, agent_socket)
        advertised = settings.advertise or (ports.from_elsewhere(self.agent_address),)

        authority = Authority.open(data / KEYS_FOLDER)
        self.resources = resources = self._open_resources(stack)
        database = resources.database
        tokens = Tokens(database)
        uploads = Uploads(database, resources.artifacts, resources.limits.operator_absence)
        self.tasks = tasks = Tasks(resources)
        stack.callback(uploads.close)
        stack.push_async_callback(tasks.dispatcher.suspend)
        for part in (tokens, resources.roster, resources.artifacts, uploads, tasks):
            await part.load()

        addresses = [str(address) for address in advertised]
        invites = Invites(
            database, authority, resources.roster, addresses, tasks.dispatcher.dismiss
        )
        hosts = [each.host for each in (ports.from_elsewhere(self.api_address), *advertised)]
        token = await tokens.admin_token(self._kept_token())
        gateway = Gateway(tasks.dispatcher, invites, authority.ca_pem)
        await gateway.listen(agent_socket, authority.server_context(hosts, ask_client=True))
        stack.callback(gateway.close)
        api = ApiListener(Operations(resources, tasks, invites, uploads), tokens)
        await api.listen(api_socket, authority.server_context(hosts, ask_client=False))
        stack.callback(api.close)
        stack.callback(setattr, resources, "stopping", True)

        url = f"https://{ports.from_this_machine(self.api_address)}"
        write_toml(self.profile_path, Profile(url, str(authority.ca_path), token))
        log.info("Ready. The API is at %s, and agents dial %s.", url, ", ".join(addresses))

    def _open_resources(self, stack: AsyncExitStack) -> Resources:
        settings, data = self._settings, self._data
        limits = settings.limits or read_configuration(data).limits
        catalogue = Catalogue(settings.capability_folders, self._capabilities)
        store = open_store(settings.artifacts, data, limits.disk_reserve)
        make_private_folder(data / "spill")
        database = Database(data)
        stack.push_async_callback(database.close)
        return Resources(
            limits=limits,
            database=database,
            disk=DiskGuard(data, limits.disk_reserve),
            roster=Roster(database),
            catalogue=catalogue,
            artifacts=Artifacts(database, store, limits.artifact_space),
            downloads=DownloadArea(data / "downloads", store),
            sealer=Sealer(data / KEYS_FOLDER),
            windows=WindowPool(WINDOW_POOL),
            spill_folder=data / "spill",
        )

    def _kept_token(self) -> str | None:
        with suppress(ConsortiumError):
            return Profile.load(self.profile_path).token
        return None
