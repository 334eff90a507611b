"""Nodes that die, freeze, drain, or lose the database or the bus."""

import shutil
import time

import pytest

from consortium.errors import ConflictError
from consortium.server.schedules.stored import Progress
from consortium.server.tasks.stored import pack
from tests.failures.scenes import Held, content_of, lines, noise, output_of
from tests.processes import wait_until
from tests.server.cluster.scenes import (
    OWN,
    QUICK,
    add_host,
    assert_clean_logs,
    start_fragile,
    verified_audit,
)
from tests.stage import ended


@pytest.fixture(autouse=True)
def _no_tracebacks(cluster):
    yield
    assert_clean_logs(cluster)


def start_streaming(cluster, client, agent):
    held = Held(cluster.folder, agent.name, before="seq 3000000")
    task = client.submit(agent.name, "exec", held.arguments)
    held.wait_started()
    return held, task


def start_hoarding(cluster, client, agent):
    gate = cluster.folder / "hoard.gate"
    task = client.submit(agent.name, "hoard", {"until": str(gate)})
    wait_until(lambda: client.get_task(task.id).events)
    return gate, task


@pytest.mark.parametrize("fault", ["kill", "freeze", "stop"])
def test_the_leaders_agent_and_job_carry_on_without_it(cluster, fault):
    first, second = cluster.start_nodes(2, *OWN, limits=QUICK)
    agent, client = add_host(cluster, "web1", first), second.client()
    add_host(cluster, "web2", second)
    held, streaming = start_streaming(cluster, client, agent)
    hoard_gate, hoarding = start_hoarding(cluster, client, agent)
    _, fragile = start_fragile(cluster, agent, client)
    step = Held(cluster.folder, "step")
    job = client.submit_job("web*", "exec", step.arguments, batch=1)
    step.wait_started()
    upload = client.create_artifact("upload")

    def chunks():
        yield noise(8)
        getattr(first, fault)()
        yield noise(9)

    assert client.write_artifact(upload.id, chunks()).size == 17 * 2**20
    held.finish()
    hoard_gate.touch()
    assert output_of(client, streaming.id) == lines(3_000_000) + b"after\n"
    assert ended(client.wait(hoarding.id)).data == {"numbers": list(range(101))}
    assert "not resumable" in ended(client.wait(fragile.id), "interrupted").message
    assert content_of(client, upload.id) == noise(8) + noise(9)
    step.release()
    wait_until(lambda: step.starts == 2)
    step.release()
    assert client.wait_job(job.id).counts == {"succeeded": 2}
    assert (held.starts, step.starts) == (1, 2)

    first.thaw() if fault == "freeze" else first.start()
    wait_until(lambda: [node.name for node in client.list_nodes()] == ["node2", "node1"])
    first.wait_ready()
    ended(first.client().get_task(streaming.id))
    ended(first.client().run("web1", "ping"))
    ends = [line for line in verified_audit(client) if '"task.ended"' in line]
    assert sum(streaming.id in line for line in ends) == 1


def test_an_agent_that_dials_another_node_takes_its_tasks_along(cluster):
    first, second = cluster.start_nodes(2, *OWN, proxied=["agents"])
    agent, client = add_host(cluster, "web1", first), first.client()
    held, streaming = start_streaming(cluster, client, agent)
    hoard_gate, hoarding = start_hoarding(cluster, client, agent)
    gate, fragile = start_fragile(cluster, agent, client)

    first.proxies["agents"].go_down()
    wait_until(lambda: "has a task that runs on the node node1" in agent.log())
    first.proxies["agents"].refusing = False
    gate.touch()
    ended(client.wait(fragile.id))

    def feed():
        yield noise(4)
        first.proxies["agents"].go_down()
        wait_until(lambda: cluster.node_of(agent) is second)
        yield noise(5)

    # Through the node that it leaves, so that a waiting call has to follow.
    output = (each.data for update in client.watch(streaming.id) for each in update.output)
    start = next(output)
    profile = "--profile", first.profile
    counter = cluster.spawn("consortium", *profile, "exec", "web1", "wc -c")
    for chunk in feed():
        counter.stdin.write(chunk)
    assert counter.communicate()[0].split() == [b"%d" % (9 * 2**20)]
    held.finish()
    hoard_gate.touch()
    assert start + b"".join(output) == lines(3_000_000) + b"after\n"
    assert ended(client.wait(hoarding.id)).data == {"numbers": list(range(101))}
    assert held.starts == 1


def test_a_copy_of_an_agent_is_refused_by_another_node(cluster):
    first, second = cluster.start_nodes(2)
    agent = cluster.add_agent("web1", node=first)
    shutil.copytree(agent.folder, copy := cluster.folder / "copy")
    cluster.agent_cli("addresses", "--data", copy, second.advertised)
    cluster.spawn("consortium-agent", "start", "--data", copy)
    assert "Two machines" in wait_until(lambda: second.client().get_agent("web1").conflict)
    assert cluster.node_of(agent) is first


def test_a_drain_waits_for_what_cannot_move(cluster):
    first, second = cluster.start_nodes(2, *OWN)
    tied, free = (add_host(cluster, name, first) for name in ("tied", "free"))
    client = second.client()
    gate, fragile = start_fragile(cluster, tied, client)
    held, streaming = start_streaming(cluster, client, free)

    impatient = cluster.cli("nodes", "drain", "node1", "--timeout", "1s")
    assert impatient.returncode and b"1 agent(s) are still linked" in impatient.stderr
    wait_until(lambda: cluster.node_of(free) is second)
    with pytest.raises(ConflictError, match="No node but node2"):
        client.drain_node("node2")
    gate.touch()
    assert cluster.cli("nodes", "drain", "node1").returncode == 0
    assert first.stop() == 0
    held.finish()
    ended(client.wait(fragile.id))
    ended(client.wait(streaming.id))
    ended(client.run("tied", "ping"))


def test_a_node_cut_off_from_the_database_records_and_starts_nothing(cluster):
    first, second = cluster.start_nodes(2, *OWN, limits=QUICK, proxied=["database"])
    agent, client = add_host(cluster, "web1", second), first.client()
    held, task = start_streaming(cluster, client, agent)
    second.proxies["database"].go_down()
    wait_until(lambda: cluster.node_of(agent) is first)
    refused = cluster.cli("--profile", second.profile, "exec", "web1", "true")
    assert refused.returncode and b"cannot reach its database" in refused.stderr
    held.finish()
    ended(client.wait(task.id))
    second.proxies["database"].refusing = False
    wait_until(lambda: len(client.list_nodes()) == 2)
    assert "fenced this node off" in second.log()
    assert [each.id for each in client.list_tasks()] == [task.id]
    assert held.starts == 1


def test_an_outage_of_the_database_refuses_work_and_interrupts_none(cluster, postgres):
    nodes = cluster.start_nodes(2, *OWN, limits=QUICK)
    agent, client = add_host(cluster, "web1", nodes[1]), nodes[1].client()
    gate, fragile = start_fragile(cluster, agent, client)
    postgres.stop()
    try:
        # A new client: one that loses its connection with the lease would wait to get it back.
        wait_until(lambda: all("The lease has run out" in node.log() for node in nodes))
        refused = cluster.cli("--profile", nodes[1].profile, "exec", "web1", "true")
        assert refused.returncode and b"cannot reach its database" in refused.stderr
        gate.touch()
    finally:
        postgres.start()
    ended(client.wait(fragile.id))
    ended(cluster.client().run("web1", "ping"))
    assert not any("fenced" in node.log() for node in nodes)


def test_without_the_bus_everything_goes_through_the_database(cluster, postgres):
    first, second = cluster.start_nodes(2, *OWN, proxied=["bus"])
    agent, client = add_host(cluster, "web1", first), second.client()
    held, task = start_streaming(cluster, client, agent)
    output = (each.data for update in client.watch(task.id) for each in update.output)
    start = next(output)
    first.proxies["bus"].freeze()
    held.finish()
    assert start + b"".join(output) == lines(3_000_000) + b"after\n"
    assert [ended(each).agent for each in client.run_many("web*", "ping")] == ["web1"]

    def posted():
        return postgres.query("SELECT last_value FROM mail_id_seq", cluster.database_url)

    def runs_with_no_mail():
        before = posted()
        ended(client.run("web1", "ping"))
        return posted() == before

    assert not runs_with_no_mail()
    first.proxies["bus"].frozen = False
    first.proxies["bus"].cut()
    wait_until(runs_with_no_mail)


def test_a_schedule_that_is_due_fires_once(cluster, postgres):
    nodes = cluster.start_nodes(3)
    cluster.add_agent("web1", node=nodes[1])
    client = cluster.client()
    client.add_schedule("yearly", "0 0 1 1 *", "web1", "ping", catch_up=366 * 86400)
    due = Progress(time.time() - 366 * 86400)
    change = f"UPDATE schedules SET progress = '\\x{pack(due).hex()}' RETURNING 1"
    postgres.query(change, cluster.database_url)
    # The firing meets a database that can be read and not written, as at the end of an outage.
    refusing = """
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
        BEGIN RAISE 'read only' USING ERRCODE = '25006'; END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON jobs EXECUTE FUNCTION refuse()"""
    postgres.query(refusing, cluster.database_url)
    cluster.leader().stop()  # Each new leader reads the schedules.
    wait_until(lambda: any("New work is refused" in node.log() for node in nodes))
    postgres.query("DROP TRIGGER refuse ON jobs", cluster.database_url)
    assert wait_until(lambda: client.list_schedules()[0].last).outcome == "started"
    cluster.leader().stop()
    assert client.list_schedules()[0].last.outcome == "started"
    assert len(client.list_jobs()) == 1


def test_a_node_with_other_keys_is_refused(cluster):
    (first,) = cluster.start_nodes(1)
    shared = "--database", cluster.database_url, "--artifacts", cluster.artifacts_url
    ports = "--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0"
    refused = cluster.cli("server", "--data", cluster.folder / "stranger", *shared, *ports)
    assert refused.returncode and b"copy of another node's keys folder" in refused.stderr
    assert len(first.client().list_nodes()) == 1
