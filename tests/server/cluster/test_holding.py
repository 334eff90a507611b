"""What meets an agent while it is between two nodes."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack

import pytest

from consortium.client import Client
from consortium.errors import AuthenticationError, LimitError
from tests.failures.scenes import Held, content_of, lines, noise, output_of
from tests.processes import async_wait_until, wait_until
from tests.proxy import Proxy
from tests.server.cluster.scenes import OWN, add_host, assert_clean_logs, client_of
from tests.stage import ended


@pytest.fixture(autouse=True)
def _no_tracebacks(cluster):
    yield
    assert_clean_logs(cluster)


def test_with_no_bucket_a_new_leader_revokes_and_half_moved_work_waits(cluster, postgres, seaweed):
    (first,) = cluster.start_nodes(1)
    with ThreadPoolExecutor() as pool, Proxy(seaweed.address) as bucket, ExitStack() as stack:
        cluster.env["AWS_ENDPOINT_URL"] = f"http://{bucket.address}"
        second = cluster.add_node()
        add_host(cluster, "web1", first)
        client = stack.enter_context(Client(cluster.profile_for(second)))
        issued = client.add_user("passing", "viewer")
        copying = client.submit("web1", "exec", {"command": "cat", "interactive": True})
        go_on = threading.Event()
        upload = client.create_artifact("upload")

        async def chunks():
            yield noise(20)
            await async_wait_until(go_on.is_set)
            yield noise(1)

        def parts_of(artifact):
            query = f"SELECT 1 FROM parts WHERE owner = '{artifact.id}'"
            return postgres.query(query, cluster.database_url)

        try:
            feeding = pool.submit(client.send_input, copying.id, chunks())
            uploading = pool.submit(client.write_artifact, upload.id, chunks())
            (output,) = wait_until(lambda: client.get_task(copying.id).artifacts)
            wait_until(lambda: client.get_artifact(output.id).size == 20 * 2**20)
            wait_until(lambda: parts_of(output) and parts_of(upload))
            bucket.go_down()
            first.stop()
            wait_until(lambda: "Cannot reach s3" in second.log())
            wait_until(lambda: client.get_agent("web1").online is False)

            pool.submit(client.revoke_token, issued.id).result(timeout=10)
            user = stack.enter_context(client_of(cluster, second, issued.token))
            with pytest.raises(AuthenticationError):
                user.list_agents()
            reading = pool.submit(content_of, client, output.id)
            go_on.set()
            assert not wait([reading, feeding, uploading], timeout=1).done
        finally:
            go_on.set()
            bucket.refusing = False
        wait_until(lambda: client.get_artifact(output.id).size == 21 * 2**20)
        client.cancel(copying.id)
        feeding.result()
        assert uploading.result().size == 21 * 2**20
        assert [output_of(client, copying.id) == noise(20) + noise(1)] == [True]


def test_a_capability_that_outlives_its_handler_does_not_hold_a_move_up(cluster):
    first, second = cluster.start_nodes(2, *OWN, limits={"return_wait": 0}, proxied=["agents"])
    agent, client = add_host(cluster, "web1", first), second.client()
    held = Held(cluster.folder, "child")
    parent = client.submit("web1", "conductor", held.arguments)
    held.wait_started()
    first.proxies["agents"].go_down()
    wait_until(lambda: cluster.node_of(agent) is second)
    assert "moved to another node" in ended(client.wait(parent.id), "interrupted").message


def test_a_job_outlasts_a_stop_of_every_node(cluster, postgres):
    first, second = cluster.start_nodes(2, limits={"restart_grace": 8})
    agents = [add_host(cluster, name, first) for name in ("web1", "web2")]
    client, step = second.client(), Held(cluster.folder, "step")
    job = client.submit_job("web*", "exec", step.arguments, batch=1)
    step.wait_started()
    for agent in agents:
        agent.freeze()
    first.stop()
    wait_until(lambda: not client.get_agent("web2").online)
    second.stop()
    an_hour_later = "UPDATE agents SET last_seen = last_seen - 3600 RETURNING 1"
    postgres.query(an_hour_later, cluster.database_url)
    for node in (second, first):
        node.start(wait=False)
    second.wait_ready()
    agents[0].thaw()
    step.finish()
    wait_until(lambda: client.get_job(job.id).counts.get("succeeded"))
    time.sleep(0.5)  # In which the second task must not expire.
    agents[1].thaw()
    wait_until(lambda: step.starts == 2 or client.get_job(job.id).finished_at)
    assert step.starts == 2
    step.release()
    assert client.wait_job(job.id).counts == {"succeeded": 2}


def test_with_no_bus_queues_are_limited_and_the_last_node_ends_its_drain(cluster):
    cluster.bus_url = None
    first, second = cluster.start_nodes(2, limits={"queued_per_agent": 2})
    agent, client = add_host(cluster, "web1", second), first.client()
    task = client.submit("web1", "exec", {"command": "seq 500000"})
    assert output_of(client, task.id) == lines(500_000)
    agent.stop()
    wait_until(lambda: cluster.node_of(agent) is None)
    jobs = [client.submit_job("web*", "ping", queue_for=600) for _ in range(2)]
    with pytest.raises(LimitError, match="The queue of web1 is full"):
        client.submit_job("web*", "ping", queue_for=600)

    client.drain_node("node2")
    first.stop()
    agent.start()
    assert [second.client().wait_job(job.id).counts for job in jobs] == [{"succeeded": 1}] * 2
