"""Makes a server's parts into a node."""

import re
import socket
from contextlib import AsyncExitStack, suppress

from consortium.errors import InvalidRequestError
from consortium.server import ports
from consortium.server.certificates.authority import Authority
from consortium.server.cluster.artifacts import SharedArtifacts
from consortium.server.cluster.bus import check_bus_url
from consortium.server.cluster.common import Common
from consortium.server.cluster.node import Node
from consortium.server.settings import ServerSettings
from consortium.server.tasks.service import Tasks
from consortium.support.addresses import Address
from consortium.support.files import write_private

_TOKEN_FILE = "node"
_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.:-]{0,127}")


async def join(
    stack: AsyncExitStack,
    settings: ServerSettings,
    tasks: Tasks,
    authority: Authority,
    api: Address,
) -> None:
    resources = tasks.dispatcher.resources
    if settings.bus is not None:
        check_bus_url(settings.bus)
    if settings.name is not None and not _NAME.fullmatch(settings.name):
        raise InvalidRequestError(
            f"{settings.name!r:.80} cannot be a node's name. Use letters, digits and _ . : -"
        )
    name = settings.name or f"{socket.gethostname()}:{api.port}"
    assert isinstance(resources.artifacts, SharedArtifacts)
    common = Common(authority, resources.sealer)
    node = Node(tasks.dispatcher, resources.artifacts, name, common, tasks.withdraw_unstarted)
    resources.node = node
    stack.callback(node.lease.close)
    with suppress(FileNotFoundError):
        await node.lease.fence_former_self(
            (settings.data / _TOKEN_FILE).read_text(errors="replace")
        )
    write_private(settings.data / _TOKEN_FILE, resources.database.token.encode())
    await node.join(settings.bus, str(ports.from_elsewhere(api)))
    stack.push_async_callback(node.leave)
