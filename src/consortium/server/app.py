"""The server's parts, put together and taken down in order."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack, suppress
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from consortium.errors import ConsortiumError, InvalidRequestError
from consortium.framework.agents import BaseAgentCapability
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import MIB
from consortium.server import ports
from consortium.server.access.audit_index import keep_indexed
from consortium.server.access.authority import Authority
from consortium.server.access.directory import Directory
from consortium.server.access.sealing import Sealer
from consortium.server.api.listener import ApiListener
from consortium.server.api.operations import Api
from consortium.server.artifacts.downloads import DownloadArea
from consortium.server.artifacts.opening import open_stores
from consortium.server.artifacts.service import Artifacts
from consortium.server.artifacts.uploads import Uploads
from consortium.server.catalogue import Catalogue
from consortium.server.certificates.renewal import Renewals
from consortium.server.certificates.rotation import Rotation
from consortium.server.certificates.serving import Serving
from consortium.server.certificates.supplied import SuppliedCertificate
from consortium.server.cluster.artifacts import SharedArtifacts
from consortium.server.cluster.errands import GetAdminToken
from consortium.server.fleet.invites import Invites
from consortium.server.fleet.roster import Roster
from consortium.server.gateway.listener import Gateway
from consortium.server.jobs.service import Jobs
from consortium.server.retention import Sweeper
from consortium.server.schedules.service import Schedules
from consortium.server.settings import (
    KEYS_FOLDER,
    Limits,
    ServerSettings,
    read_configuration,
)
from consortium.server.store.database import Database
from consortium.server.store.disk import DiskGuard
from consortium.server.tasks.resources import Resources
from consortium.server.tasks.service import Tasks
from consortium.server.watchdog import Watchdog
from consortium.support.addresses import Address
from consortium.support.files import lock_folder
from consortium.support.profile import ADMIN_PROFILE, Profile
from consortium.support.toml_files import write_toml

if TYPE_CHECKING:
    from consortium.server.cluster.node import Node

WINDOW_POOL = 64 * MIB

log = logging.getLogger("consortium.server")


class Server:
    """Ready when entered. Leaving it ends no task: the next start takes them up."""

    api_address: Address
    agent_address: Address
    resources: Resources
    tasks: Tasks
    jobs: Jobs
    schedules: Schedules
    sweeper: Sweeper
    _supplied: SuppliedCertificate | None = None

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

    async def until_fenced(self) -> None:
        """Until the cluster has shut this node out, after which it can only start afresh."""
        node = self.resources.node
        await (node.lease.lost if node else asyncio.Event()).wait()

    async def _start(self, stack: AsyncExitStack) -> None:
        settings, data = self._settings, self._data
        stack.enter_context(lock_folder(data, "server"))
        configuration = read_configuration(data)
        api_socket = stack.enter_context(ports.bind(settings.listen, "--listen"))
        agent_socket = stack.enter_context(ports.bind(settings.agent_listen, "--agent-listen"))
        self.api_address = ports.bound_address(settings.listen, api_socket)
        self.agent_address = ports.bound_address(settings.agent_listen, agent_socket)
        advertised = settings.advertise or (ports.from_elsewhere(self.agent_address),)

        self._authority = authority = Authority.open(data / KEYS_FOLDER, configuration.certificates)
        if files := settings.api_certificate:
            self._supplied = SuppliedCertificate(*files, data / KEYS_FOLDER, self._write_profile)
        self.resources = resources = self._open_resources(
            stack, settings.limits or configuration.limits
        )
        stack.callback(Watchdog(resources.limits.blocked_loop).close)
        database, directory = resources.database, resources.directory
        self.tasks = tasks = await Tasks.open(resources)
        self.jobs = jobs = Jobs(tasks)
        self.schedules = Schedules(tasks, jobs)
        self.sweeper = Sweeper(tasks.dispatcher, configuration.retention)
        self._uploads = Uploads(database, resources.artifacts, resources.limits.operator_absence)
        await resources.artifacts.load()
        if database.shared:
            from consortium.server.cluster.joining import join

            await join(stack, settings, tasks, authority, self.api_address)
        stack.callback(self._uploads.close)
        stack.push_async_callback(tasks.dispatcher.suspend)

        addresses = [str(address) for address in advertised]
        invites = Invites(
            database, authority, resources.roster, directory, addresses, tasks.dispatcher.dismiss
        )
        hosts = [each.host for each in (ports.from_elsewhere(self.api_address), *advertised)]
        serving = Serving(authority, hosts, self._supplied)
        renewals = Renewals(authority, serving, resources.roster)
        rotation = Rotation(authority, serving, resources)
        gateway = Gateway(tasks.dispatcher, invites, authority, renewals)
        operations = Api(resources, tasks, jobs, self.schedules, invites, self._uploads, rotation)
        api = ApiListener(operations, directory.tokens)
        self._url = url = f"https://{ports.from_this_machine(self.api_address)}"
        if node := resources.node:
            stack.callback(node.peers.close)
            await node.unless_fenced(self._start_as_node(node, invites, operations, serving))
            node.vital(node.watch_lease(gateway.drop_connections, api.drop_connections))
        else:
            await directory.load()
            await resources.roster.load()
            await self._uploads.load()
            await self._lead()
            tasks.dispatcher.chore(self.sweeper.run())
            self._token = await directory.admin_token(self._kept_token())

        await gateway.listen(agent_socket, serving.gateway)
        stack.callback(gateway.close)
        await api.listen(api_socket, serving.api)
        stack.callback(api.close)
        stack.callback(setattr, resources, "stopping", True)
        self._write_profile()
        for chore in (operations.monitoring.watch_loop, renewals.run, directory.tokens.end_expired):
            tasks.dispatcher.chore(chore())
        log.info("Ready. The API is at %s, and agents dial %s.", url, ", ".join(addresses))

    async def _lead(self) -> None:
        """Take up what only one server may do: a lone one, or a cluster's leader."""
        await self.jobs.load()
        if self.resources.node is None:
            await self.tasks.resume()
        self.jobs.resume()
        await self.schedules.load()
        for chore in (self.schedules.run(), keep_indexed(self.resources.database)):
            self.tasks.dispatcher.chore(chore)

    async def _start_as_node(
        self, node: "Node", invites: Invites, operations: Api, serving: Serving
    ) -> None:
        from consortium.server.cluster.duties import Duties

        def follow_common() -> None:
            serving.keep_up()
            self._token = node.common.admin_token or self._token
            self._write_profile()

        async def take_over_storage() -> None:
            await self._uploads.load()
            self.tasks.dispatcher.chore(self.sweeper.run())

        duties = Duties(node, invites, operations.sign_ins)
        await node.start(duties.serve)
        node.vital(duties.lead(self._lead, take_over_storage, self.jobs))
        self._token = await node.router.send(GetAdminToken(self._kept_token()), node.leader)
        serving.keep_up()
        node.common.on_change = follow_common

    def _open_resources(self, stack: AsyncExitStack, limits: Limits) -> Resources:
        settings, data = self._settings, self._data
        catalogue = Catalogue(settings.capability_folders, self._capabilities)
        if settings.database is None and (settings.bus or settings.name):
            raise InvalidRequestError("--bus and --name are for a cluster. Give --database too.")
        database = Database(data, settings.database)
        stack.push_async_callback(database.close)
        store, spills = open_stores(settings.artifacts, data, limits.disk_reserve, database)
        if database.shared:
            # Its agents must give up on a frozen node by the time that the others do.
            limits = replace(limits, heartbeat=min(limits.heartbeat, limits.lease * 0.4))
        return Resources(
            limits=limits,
            database=database,
            disk=DiskGuard(data, limits.disk_reserve),
            directory=Directory(database),
            roster=Roster(database, limits.drop_grace),
            catalogue=catalogue,
            artifacts=(SharedArtifacts if database.shared else Artifacts)(
                database, store, limits.artifact_space
            ),
            downloads=DownloadArea(data / "downloads", store),
            sealer=Sealer(data / KEYS_FOLDER),
            windows=WindowPool(WINDOW_POOL),
            spills=spills,
        )

    def _write_profile(self) -> None:
        profile = Profile(self._url, str(self._authority.ca_path), self._token)
        if supplied := self._supplied:
            profile.ca, profile.server_name = str(supplied.pin_path), supplied.server_name
        write_toml(self.profile_path, profile)

    def _kept_token(self) -> str | None:
        with suppress(ConsortiumError):
            return Profile.load(self.profile_path).token
        return None
