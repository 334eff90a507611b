"""Starting a node: with others at once, with services down, and with options that are wrong."""

from consortium.server.access.sealing import Sealer
from consortium.server.certificates.authority import Authority
from consortium.server.settings import Certificates
from tests.processes import wait_until
from tests.server.cluster.scenes import OWN, QUICK, assert_clean_logs, verified_audit
from tests.stage import ended


def test_first_nodes_start_at_once_and_again_after_all_were_killed(cluster):
    (folder := cluster.folder / "node1").mkdir(0o700)
    Authority.open(folder / "keys", Certificates())
    Sealer(folder / "keys")
    nodes = cluster.start_nodes(2, limits=QUICK)
    assert [len(node.client().list_tokens()) for node in nodes] == [1, 1]
    cluster.add_agent("web1")

    leader = cluster.leader()
    (other,) = set(nodes) - {leader}
    for node in nodes:
        node.kill()
    (spill := other.folder / "spill" / "01234567-89ab-7def-8123-456789abcdef").touch()
    other.start()
    assert [(each.name, each.leader) for each in other.client().list_nodes()] == [
        (other.name, True)
    ]
    leader.start()
    ended(leader.client().run("web1", "ping", queue_for=30))
    wait_until(lambda: not spill.exists())
    verified_audit(other.client())
    assert_clean_logs(cluster)


def test_a_fenced_node_ends_what_it_left_running_before_it_joins_again(cluster, postgres):
    (node,) = cluster.start_nodes(1, *OWN, limits=QUICK)
    cluster.add_agent("web1")
    stopped = cluster.folder / "stopped"
    ended(node.client().run("web1", "careless", {"file": str(stopped)}))
    assert not stopped.exists()
    postgres.query("DELETE FROM leases", cluster.database_url)
    wait_until(stopped.exists)
    node.wait_ready()
    ended(node.client().run("web1", "ping"))
    assert_clean_logs(cluster)


def test_a_start_that_cannot_work_says_why(cluster):
    closed = f"postgresql://user:hunter2@{cluster.free_address()}/none"
    shared = "--artifacts", cluster.artifacts_url, "--database", cluster.database_url
    server = "server", "--data", cluster.folder / "data"
    ports = "--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0"
    for options, complaint in [
        ((*shared[:3], closed), "Cannot open the PostgreSQL database"),
        ((*shared, "--bus", "http://user:hunter2@127.0.0.1"), "--bus takes nats://"),
        ((*shared, "--name", "a\x1bb"), "'a\\x1bb' cannot be a node's name"),
        (shared[2:], "must share their artifacts"),
        (("--name", "lone"), "Give --database too"),
    ]:
        refused = cluster.cli(*server, *ports, *options)
        said = refused.stderr.decode()
        assert refused.returncode and complaint in said, said
        assert "hunter2" not in said and "Traceback" not in said
