"""The server's parts, put together and taken down in order."""

import asyncio
import logging
from collections.abc import Iterable
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from consortium.errors import InvalidRequestError
from consortium.framework.agents import BaseAgentCapability
from consortium.protocol.channel import WindowPool
from consortium.protocol.limits import MIB
from consortium.server import ports
from consortium.server.access.audit_index import keep_indexed
from consortium.server.access.directory import Directory
from consortium.server.access.sealing import Sealer
from consortium.server.admin_profile import AdminProfile
from consortium.server.api.listener import ApiListener
from consortium.server.api.operations import Api
from consortium.server.artifacts.downloads import DownloadArea
from consortium.server.artifacts.opening import open_stores
from consortium.server.artifacts.service import Artifacts
from consortium.server.artifacts.uploads import Uploads
from consortium.server.catalogue import Catalogue
from consortium.server.certificates.authority import Authority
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
    Configuration,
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
from consortium.support.profile import ADMIN_PROFILE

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
        ports.warn_if_out_of_reach(self.agent_address, advertised)

        authority = Authority.open(data / KEYS_FOLDER, configuration.certificates)
        profile = self._admin_profile(authority)
        await self._open_services(stack, configuration, authority)
        resources, dispatcher = self.resources, self.tasks.dispatcher
        directory, roster = resources.directory, resources.roster

        addresses = [str(address) for address in advertised]
        invites = Invites(
            resources.database, authority, roster, directory, addresses, dispatcher.dismiss
        )
        hosts = [each.host for each in (ports.from_elsewhere(self.api_address), *advertised)]
        serving = Serving(authority, hosts, profile.supplied)
        renewals = Renewals(authority, serving, roster)
        rotation = Rotation(authority, serving, resources)
        gateway = Gateway(dispatcher, invites, authority, renewals)
        api = Api(
            resources, self.tasks, self.jobs, self.schedules, invites, self._uploads, rotation
        )
        listener = ApiListener(api, directory.tokens)
        if node := resources.node:
            stack.callback(node.peers.close)
            await node.unless_fenced(self._start_as_node(node, invites, api, serving, profile))
            node.vital(node.watch_lease(gateway.drop_connections, listener.drop_connections))
        else:
            await self._start_alone(profile)

        await gateway.listen(agent_socket, serving.gateway)
        stack.callback(gateway.close)
        await listener.listen(api_socket, serving.api)
        stack.callback(listener.close)
        stack.callback(setattr, resources, "stopping", True)
        profile.write()
        for chore in (api.monitoring.watch_loop, renewals.run, directory.tokens.end_expired):
            dispatcher.chore(chore())
        log.info("Ready. The API is at %s, and agents dial %s.", profile.url, ", ".join(addresses))

    def _admin_profile(self, authority: Authority) -> AdminProfile:
        url = f"https://{ports.from_this_machine(self.api_address)}"
        profile = AdminProfile(self.profile_path, url, authority.ca_path)
        if files := self._settings.api_certificate:
            profile.supplied = SuppliedCertificate(*files, self._data / KEYS_FOLDER, profile.write)
        return profile

    async def _open_services(
        self, stack: AsyncExitStack, configuration: Configuration, authority: Authority
    ) -> None:
        """All that works on the database. A node joins its cluster here."""
        limits = self._settings.limits or configuration.limits
        self.resources = resources = self._open_resources(stack, limits)
        stack.callback(Watchdog(limits.blocked_loop).close)
        self.tasks = tasks = await Tasks.open(resources)
        self.jobs = Jobs(tasks)
        self.schedules = Schedules(tasks, self.jobs)
        self.sweeper = Sweeper(tasks.dispatcher, configuration.retention)
        self._uploads = Uploads(resources.database, resources.artifacts, limits.operator_absence)
        await resources.artifacts.load()
        if resources.database.shared:
            from consortium.server.cluster.joining import join

            await join(stack, self._settings, tasks, authority, self.api_address)
        stack.callback(self._uploads.close)
        stack.push_async_callback(tasks.dispatcher.suspend)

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

    async def _start_alone(self, profile: AdminProfile) -> None:
        directory = self.resources.directory
        await directory.load()
        await self.resources.roster.load()
        await self._uploads.load()
        await self._lead()
        self.tasks.dispatcher.chore(self.sweeper.run())
        profile.token = await directory.admin_token(profile.kept_token())

    async def _start_as_node(
        self, node: "Node", invites: Invites, api: Api, serving: Serving, profile: AdminProfile
    ) -> None:
        from consortium.server.cluster.duties import Duties

        def follow_common() -> None:
            serving.keep_up()
            profile.token = node.common.admin_token or profile.token
            profile.write()

        async def take_over_storage() -> None:
            await self._uploads.load()
            self.tasks.dispatcher.chore(self.sweeper.run())

        duties = Duties(node, invites, api.sign_ins)
        await node.start(duties.serve)
        node.vital(duties.lead(self._lead, take_over_storage, self.jobs))
        profile.token = await node.router.send(GetAdminToken(profile.kept_token()), node.leader)
        serving.keep_up()
        node.common.on_change = follow_common

    async def _lead(self) -> None:
        """Take up what only one server may do: a lone one, or a cluster's leader."""
        await self.jobs.load()
        if self.resources.node is None:
            await self.tasks.resume()
        self.jobs.resume()
        await self.schedules.load()
        for chore in (self.schedules.run(), keep_indexed(self.resources.database)):
            self.tasks.dispatcher.chore(chore)
