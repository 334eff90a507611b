"""Several real server nodes on one database, bus and bucket, as processes on loopback."""

import shutil
from contextlib import ExitStack, contextmanager
from urllib.parse import urlsplit

import msgspec
import tomli_w

from consortium.client import AsyncClient, Client
from consortium.support.profile import Profile
from tests.processes import Fleet, ServerProcess
from tests.proxy import Proxy
from tests.services import Nats, Postgres, Seaweed

_OWN_SIDES = ("agents", "api")


class Node(ServerProcess):
    """`proxies` has one for each side that was asked for: database, bus, agents or api."""

    def __init__(self, cluster, name, addresses, proxies, args, limits):
        listen = addresses["api"], addresses["agents"]
        super().__init__(cluster, cluster.folder / name, *listen, ["--name", name, *args], limits)
        self.name = name
        self.proxies = proxies
        outside = addresses | {side: proxy.address for side, proxy in proxies.items()}
        self.url = f"https://{outside['api']}"
        self.advertised = outside["agents"]
        self._client = None

    def client(self):
        """The administrator's blocking client of this node alone, past any proxy. It is shared."""
        if self._client is None:
            self._client = Client.from_profile(self.profile)
        return self._client

    def async_client(self):
        return AsyncClient.from_profile(self.profile)

    def close(self):
        if self._client is not None:
            self._client.close()
        super().close()


class Cluster(Fleet):
    """`profile`, `client`, `async_client` and `cli` know every node, and try them in order."""

    def __init__(self, folder, database_url, bus_url, artifacts_url):
        super().__init__(folder)
        self.nodes = []
        self.database_url = database_url
        self.bus_url = bus_url
        self.artifacts_url = artifacts_url
        self.profile = self.folder / "cluster.toml"
        self.env["CONSORTIUM_PROFILE"] = str(self.profile)

    def start_server(self, *args, limits=None):
        return self.start_nodes(3, *args, limits=limits)[0]

    def start_nodes(self, count, *args, limits=None, proxied=()):
        """Start that many more, and return them. Each advertises all that there are so far.

        `args` go to `consortium server`, and `limits` to its `[limits]`. `proxied` names the sides
        of each that get a `Proxy`: "database", "bus", "agents" and "api".
        """
        first = len(self.nodes) + 1
        added = [self._new_node(f"node{first + n}", args, limits, proxied) for n in range(count)]
        self.nodes += added
        self.server = self.nodes[0]
        for node in added:
            self._cleanup.callback(node.close)
            for each in self.nodes:
                node.args += ["--advertise", each.advertised]
            if node is self.server:
                node.start(wait=not (node.folder / "keys").exists())
            else:
                shutil.copytree(self.server.folder / "keys", node.folder / "keys")
                node.folder.chmod(0o700)
                node.start(wait=False)
        for node in added:
            node.wait_ready()
        self._write_profile()
        return added

    def add_node(self, *args, **options):
        return self.start_nodes(1, *args, **options)[0]

    def add_agent(self, name, *args, node=None, **options):
        """With `node`, it is pinned there. Without, it knows them all, and picks one."""
        agent = self.enrol_agent(name, *args, **options)
        if node:
            self.pin(agent, node)
        return self.start(agent)

    def pin(self, agent, *nodes):
        """From its next dial it knows only these. A link that it has stays."""
        addresses = [node.advertised for node in nodes]
        pinned = self.agent_cli("addresses", "--data", agent.folder, *addresses)
        assert pinned.returncode == 0, pinned.stderr.decode()

    def unpin(self, agent):
        self.pin(agent, *self.nodes)

    def node_of(self, agent):
        """The node that the cluster says has its link, or None."""
        record = self.client().get_agent(agent.name)
        return self._named(record.node) if record.online else None

    def leader(self):
        """The node that the cluster says leads it, or None."""
        leaders = [each.name for each in self.client().list_nodes() if each.leader]
        return self._named(leaders[0]) if leaders else None

    def profile_for(self, *nodes):
        """The administrator's `Profile` for these nodes in this order, through their proxies."""
        own = Profile.load(self.server.profile)
        return msgspec.structs.replace(own, url=",".join(node.url for node in nodes))

    def _named(self, name):
        return next((node for node in self.nodes if node.name == name), None)

    def _new_node(self, name, args, limits, proxied):
        urls = {"database": self.database_url, "bus": self.bus_url}
        urls = {side: url for side, url in urls.items() if url}
        addresses = {side: urlsplit(url).netloc.rpartition("@")[2] for side, url in urls.items()}
        addresses |= {side: self.free_address() for side in _OWN_SIDES}
        proxies = {side: self._cleanup.enter_context(Proxy(addresses[side])) for side in proxied}
        shared = ["--artifacts", self.artifacts_url]
        for side, url in urls.items():
            way = proxies[side].address if side in proxies else addresses[side]
            shared += [f"--{side}", url.replace(addresses[side], way)]
        return Node(self, name, addresses, proxies, [*shared, *args], limits)

    def _write_profile(self):
        profile = self.profile_for(*self.nodes)
        self.profile.touch(0o600)
        self.profile.write_text(
            tomli_w.dumps({"url": profile.url, "ca": profile.ca, "token": profile.token})
        )
        self._client = None


class MissingServicesError(Exception):
    pass


@contextmanager
def cluster_with_services(folder, **postgres_settings):
    """A `Cluster` with a `postgres`, `nats` and `seaweed` of its own, and no nodes yet."""
    if missing := [each for kind in (Postgres, Nats, Seaweed) if (each := kind.missing())]:
        raise MissingServicesError(f"A cluster needs {'; '.join(missing)}.")
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres(**postgres_settings))
        nats, seaweed = stack.enter_context(Nats()), stack.enter_context(Seaweed())
        urls = postgres.new_database(), nats.url, seaweed.new_prefix()
        cluster = stack.enter_context(Cluster(folder, *urls))
        cluster.env |= seaweed.environment
        cluster.postgres, cluster.nats, cluster.seaweed = postgres, nats, seaweed
        yield cluster
