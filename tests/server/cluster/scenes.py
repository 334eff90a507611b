"""What the cluster's tests share."""

from pathlib import Path

from msgspec.structs import replace

from consortium.client import Client
from consortium.protocol.audit import Verifier, number_of
from tests.failures.scenes import BUILT_INS
from tests.processes import wait_until

PLUGINS = Path(__file__).parent / "plugins"
OWN = ("--capabilities", PLUGINS / "capabilities")
QUICK = {"lease": 3}


def add_host(cluster, name, node):
    """Linked to `node` now, and free to go to any later."""
    allowed = [*BUILT_INS, "shell", "fragile", "hoard"]
    agent = cluster.add_agent(name, allowed, PLUGINS / "handlers", node=node)
    cluster.unpin(agent)
    return agent


def client_of(cluster, node, token):
    return Client(replace(cluster.profile_for(node), token=token))


def start_fragile(cluster, agent, client):
    gate = cluster.folder / f"{agent.name}.fragile"
    task = client.submit(agent.name, "fragile", {"until": str(gate)})
    wait_until(Path(f"{gate}.started").exists)
    return gate, task


def verified_audit(client):
    verifier, lines, after = Verifier(), [], 0
    while page := client.read_audit(after=after):
        lines, after = lines + page, number_of(page[-1], after)
    for line in lines:
        verifier.feed(line)
    verifier.finish()
    return lines


def assert_clean_logs(cluster):
    for node in cluster.nodes:
        assert "Traceback" not in node.log(), node.log()
