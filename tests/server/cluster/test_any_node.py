"""Each call at a node that neither leads nor holds the agent."""

import ssl
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from consortium.errors import (
    AuthenticationError,
    ConflictError,
    NotFoundError,
    PermissionDeniedError,
)
from consortium.protocol.access import ApprovalRule
from consortium.support.profile import Profile
from tests.cluster import Cluster
from tests.failures.scenes import Held, content_of, lines, noise, output_of
from tests.processes import wait_until
from tests.server.cluster.scenes import OWN, add_host, assert_clean_logs, client_of, verified_audit
from tests.stage import ended


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres, nats_server, seaweed):
    urls = postgres.new_database(), nats_server.url, seaweed.new_prefix()
    with Cluster(tmp_path_factory.mktemp("cluster"), *urls) as cluster:
        cluster.env |= seaweed.environment
        for node in cluster.start_nodes(3, *OWN):
            add_host(cluster, node.name.replace("node", "web"), node)
        yield cluster
        assert_clean_logs(cluster)


@pytest.fixture
def far(cluster):
    return cluster.nodes[2].client()


def http(node):
    profile = Profile.load(node.profile)
    context = ssl.create_default_context(cafile=profile.ca)
    return httpx.Client(base_url=profile.url, verify=context, trust_env=False), profile.token


def test_every_node_sees_the_nodes_and_where_agents_are(cluster):
    for node in cluster.nodes:
        client = node.client()
        client.wait_for_agents("web*")
        assert [a.node for a in client.list_agents("web*")] == ["node1", "node2", "node3"]
        listed = {each.name: each.leader for each in client.list_nodes()}
        assert listed == {"node1": True, "node2": False, "node3": False}
    assert b"node1  leader" in cluster.cli("nodes", "list").stdout


def test_live_output_and_a_cancel(cluster, far):
    held = Held(cluster.folder, "live")
    task = far.submit("web2", "exec", held.arguments)
    output = (each.data for update in far.watch(task.id) for each in update.output)
    assert next(output) == b"before\n"
    assert cluster.nodes[0].client().get_task(task.id).state == "running"
    far.cancel(task.id)
    ended(far.wait(task.id), "cancelled")


def test_large_output_while_it_runs_and_afterwards(cluster, far):
    task = far.submit("web2", "exec", {"command": "seq 2000000"})
    assert output_of(far, task.id) == lines(2_000_000)
    assert output_of(cluster.nodes[0].client(), task.id) == lines(2_000_000)


def test_stdin_and_copies_both_ways(cluster):
    far, data = ("--profile", cluster.nodes[2].profile), noise(20)
    assert cluster.cli(*far, "exec", "web2", "cat", input=data).stdout == data
    source, there, back = (cluster.folder / name for name in ("source", "there", "back"))
    source.write_bytes(data)
    for ends in ((source, f"web2:{there}"), (f"web2:{there}", back)):
        copied = cluster.cli(*far, "cp", *ends)
        assert copied.returncode == 0, copied.stderr
    assert back.read_bytes() == data


def test_a_shell(far):
    task = far.submit("web2", "shell")
    far.send_input(task.id, [b"echo $((6 * 7))x; exit 3\n"])
    assert b"42x" in output_of(far, task.id)
    assert far.wait(task.id).data["exit_code"] == 3


def test_a_task_starts_a_task_on_another_node(far):
    task = ended(far.run("web2", "delegate", {"to": "web1", "command": "echo hi"}))
    assert task.data == {"state": "succeeded", "stdout": "hi\n"}


def test_one_key_makes_one_task_and_one_job_from_all_nodes(cluster):
    def submit(node):
        client = node.client()
        task = client.submit("web2", "ping", idempotency_key="once")
        return task.id, client.submit_job("web*", "ping", idempotency_key="once").id

    with ThreadPoolExecutor() as pool:
        assert len(set(pool.map(submit, cluster.nodes * 3))) == 1


def test_a_job_goes_in_order_and_stops_at_its_limit(far):
    tasks = far.run_many("web*", "ping", batch=1)
    assert [ended(task).agent for task in tasks] == ["web1", "web2", "web3"]
    assert (
        tasks[0].finished_at <= tasks[1].started_at <= tasks[1].finished_at <= tasks[2].started_at
    )
    job = far.submit_job("web*", "exec", {"command": "false"}, batch=1, max_fail=1)
    assert far.wait_job(job.id).counts == {"failed": 2, "expired": 1}


def test_a_job_is_cancelled_on_every_node(far):
    job = far.submit_job("web*", "exec", {"command": "sleep 600"}, batch=2)
    wait_until(lambda: far.get_job(job.id).counts == {"running": 2, "queued": 1})
    far.cancel_job(job.id)
    assert far.wait_job(job.id).counts == {"cancelled": 3}


def test_approval_of_a_job_and_of_a_task(cluster, far):
    token = far.add_user("junior", "operator").token
    far.save_role("runner", next(r for r in far.list_roles() if r.name == "operator").grants)
    far.set_user_role("junior", "runner")
    far.save_approval_rule(ApprovalRule("second", ["ping"], roles=["runner"]))
    with client_of(cluster, cluster.nodes[1], token) as junior:
        task, job = junior.submit("web1", "ping"), junior.submit_job("web*", "ping")
        refused = junior.submit_job("web*", "ping")
        assert (task.state, job.state) == ("awaiting_approval", "awaiting_approval")
        assert job.approvals[0].agents == ["web1", "web2", "web3"]
        with pytest.raises(PermissionDeniedError):
            junior.approve_job(job.id)
        far.approve(task.id)
        far.approve_job(job.id)
        far.deny_job(refused.id)
        ended(junior.wait(task.id))
        assert junior.wait_job(job.id).counts == {"succeeded": 3}
        assert junior.wait_job(refused.id).counts == {"denied": 3}


def test_a_change_of_rights_holds_everywhere_once_it_is_answered(cluster, far):
    issued = far.add_user("passing", "operator")
    with client_of(cluster, cluster.nodes[1], issued.token) as user:
        ended(user.run("web1", "ping"))
        far.set_user_role("passing", "viewer")
        with pytest.raises(PermissionDeniedError):
            user.run("web2", "ping")
        far.revoke_token(issued.id)
        with pytest.raises(AuthenticationError):
            user.list_agents()


def test_a_revoked_agent_loses_its_link_and_its_task(cluster, far):
    agent = add_host(cluster, "lost", cluster.nodes[1])
    far.label_agent("lost", {"role": "db"})
    assert cluster.nodes[1].client().get_agent("lost").labels == {"role": "db"}
    held = Held(cluster.folder, "revoked")
    task = far.submit("lost", "exec", held.arguments)
    held.wait_started()
    far.revoke_agent("lost")
    for node in cluster.nodes:
        with pytest.raises(NotFoundError):
            node.client().get_agent("lost")
    assert "revoked" in ended(far.wait(task.id), "interrupted").message
    wait_until(lambda: "was revoked" in agent.log())


def test_a_task_for_an_agent_that_no_node_holds_expires(cluster, far):
    cluster.enrol_agent("absent")
    cluster.enrol_agent("absent2")
    ended(far.run("absent", "ping"), "expired")
    assert [task.state for task in far.run_many("absent*", "ping")] == ["expired"] * 2


def test_an_upload_is_read_and_deleted_from_other_nodes(cluster, far):
    artifact, other = far.put_artifact("file", [noise(3)]), cluster.nodes[1].client()
    assert content_of(other, artifact.id) == noise(3)
    far.delete_artifact(artifact.id)
    with pytest.raises(NotFoundError):
        other.get_artifact(artifact.id)


def test_a_running_tasks_artifact_cannot_be_deleted(cluster, far):
    held = Held(cluster.folder, "writing", before="seq 200000")
    task = far.submit("web2", "exec", held.arguments)
    (artifact,) = wait_until(lambda: far.get_task(task.id).artifacts)
    wait_until(lambda: far.get_artifact(artifact.id).size == len(lines(200_000)))
    with pytest.raises(ConflictError, match="still running"):
        far.delete_artifact(artifact.id)
    held.finish()
    assert content_of(far, artifact.id) == lines(200_000) + b"after\n"


def test_rest_and_a_sign_in_link_from_another_node(cluster, far):
    client, token = http(cluster.nodes[1])
    with client:
        work = {"target": "web3", "capability": "ping"}
        sent = client.post("/api/v1/tasks", json=work, headers={"Authorization": f"Bearer {token}"})
        assert sent.is_success, sent.text
        path = httpx.URL(far.create_sign_in_link().url).path
        assert client.get(path).cookies
        assert "web3" in client.get("/").text


def test_a_new_ca_reaches_every_node_and_agent(cluster, far):
    for name in ("absent", "absent2"):
        cluster.cli("agents", "revoke", name, "--yes")
    new = far.rotate_ca().current
    assert [node.client().get_ca().current for node in cluster.nodes] == [new] * 3
    wait_until(lambda: not {"web1", "web2", "web3"} & set(far.get_ca().on_old))
    far.retire_ca(force=True)
    for node in cluster.nodes:
        assert (node.folder / "keys" / "ca.pem").read_text() == new.certificate
    cluster.agents["web2"].stop()
    cluster.agents["web2"].start()
    ended(far.run("web2", "ping"))


def test_a_reload_reaches_every_node_and_the_audit_chain_is_whole(far):
    assert far.reload_capabilities() == []
    assert sum('"capabilities.reloaded"' in line for line in verified_audit(far)) == 3
