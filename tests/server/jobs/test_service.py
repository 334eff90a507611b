import json
import ssl
import time
import urllib.request

import pytest

from consortium.errors import (
    ConflictError,
    InvalidRequestError,
    NotFoundError,
    PermissionDeniedError,
    UnreachableError,
)
from consortium.protocol.access import Action, ApprovalRule, Grant
from consortium.server.fleet.roster import Member
from consortium.server.jobs import stored
from consortium.testing import Harness
from tests.processes import async_wait_until, wait_until


@pytest.fixture
def guarded(site):
    site.client().save_approval_rule(ApprovalRule("care", ["ping", "tailored"], "w1,w2"))
    yield
    site.client().remove_approval_rule("care")


@pytest.fixture(scope="module")
def approver(site):
    return site.user("second", "approver", [Grant([Action.APPROVE], ["*"], "w*")])


def test_one_agents_task_makes_no_job(site):
    assert site.client().run("w1", "ping").job_id is None


def test_a_key_makes_one_job(site):
    client = site.client()
    first, again = (client.submit_job("w*", "ping", idempotency_key="k") for _ in range(2))
    assert first.id == again.id
    with pytest.raises(ConflictError):
        client.submit_job("w*", "ping", idempotency_key="k", batch=1)


def test_facts_choose_agents_but_give_no_rights(site):
    client = site.client()
    system = client.get_agent("w1").facts["os"]
    assert client.submit_job(f"w1,w2,facts.os={system}", "ping").agents == ["w1", "w2"]
    with pytest.raises(NotFoundError):
        client.submit_job(f"facts.os!={system}", "ping")
    for refused in (
        lambda: client.save_role("r", [Grant([Action.RUN], ["*"], "facts.os=LINUX")]),
        lambda: client.save_approval_rule(ApprovalRule("r", ["*"], "facts.os!=LINUX")),
        lambda: client.label_agent("w1", {"facts.os": "LINUX"}),
    ):
        with pytest.raises(InvalidRequestError, match="fact"):
            refused()


def test_online_skips_and_lists_the_offline(site):
    job = site.client().submit_job("away,w1", "ping", online=True)
    assert (job.agents, job.skipped) == (["w1"], ["away"])
    with pytest.raises(UnreachableError, match="offline"):
        site.client().submit_job("away", "ping", online=True)


def test_a_dry_run_gives_each_obstacle_and_stores_nothing(site, guarded):
    admin = site.client()
    user = site.user("planner", "planner", [Grant([Action.RUN], ["*"], "away,locked,w1,w3")])
    before = admin.list_tasks(limit=1), admin.list_jobs(limit=1)

    def would(*call, **options):
        return {f.agent: f"{f.would} {f.reasons}" for f in user.dry_run(*call, **options)}

    found = would("*", "exec", {"command": "true"})
    assert found["w1"] == "run []"
    assert found["away"] == "expire ['It is offline.']"
    assert found["locked"].startswith("deny [\"The host's policy")
    assert "no grant" in found["w2"]
    assert would("w1", "ping")["w1"].startswith("await_approval ['The rule care")
    assert would("away", "ping", queue_for=5)["away"].startswith("queue")
    assert would("away,w3", "ping", online=True)["away"].startswith("skip")
    assert "supports WINDOWS" in would("w3", "elsewhere")["w3"]
    with pytest.raises(PermissionDeniedError):
        user.submit_job("*", "ping")
    assert [each[0].id for each in before if each] == [
        each[0].id for each in (admin.list_tasks(limit=1), admin.list_jobs(limit=1)) if each
    ]


def test_a_job_is_read_with_the_grants_of_all_its_tasks(site):
    admin = site.client()
    reader = site.user("partial", "partial", [Grant([Action.READ], ["ping"], "w1,w2")])
    within, beyond = (admin.run_many(target, "ping")[0].job_id for target in ("w1,w2", "w*"))
    listed = [job.id for job in reader.list_jobs()]
    assert (within in listed, beyond in listed) == (True, False)
    assert len(reader.job_tasks(within)) == 2
    for call in (reader.get_job, reader.job_tasks, lambda job: next(reader.watch_job(job))):
        with pytest.raises(PermissionDeniedError):
            call(beyond)
    for call in (reader.cancel_job, lambda job: reader.retry_job(job, failed=False)):
        with pytest.raises(PermissionDeniedError):
            call(within)


def test_one_approval_covers_every_batch(site, guarded, approver):
    admin = site.client()
    job = admin.submit_job("w1,w2,w3", "ping", batch=1)
    assert job.id in [each.id for each in approver.list_jobs(state="awaiting_approval")]
    (pending,) = approver.get_job(job.id).approvals
    assert (pending.agents, pending.approval.message.command) == (["w1", "w2"], "ping")
    with pytest.raises(PermissionDeniedError, match="second person"):
        admin.approve_job(job.id)
    with pytest.raises(PermissionDeniedError):
        approver.job_tasks(job.id)
    approver.approve_job(job.id)
    assert admin.wait_job(job.id, 20).state == "succeeded"
    one, two, _ = admin.job_tasks(job.id)
    assert one.finished_at <= two.started_at
    records = [json.loads(line) for line in admin.read_audit(action="job.")]
    actions = [each["action"] for each in records if each["job"] == job.id]
    assert actions == ["job.submitted", "job.approved", "job.ended"]


def test_a_changed_message_needs_its_own_approval(site, guarded, approver):
    job = site.client().submit_job("w1,w2", "tailored")
    approver.approve_job(job.id)
    wait_until(lambda: len(approver.get_job(job.id).approvals) == 2)
    approver.approve_job(job.id)  # A repeat, which covers nothing new.
    first, _ = approver.get_job(job.id).approvals
    assert first.approval.message.data == {"for": "w1"}
    approver.approve_job(job.id, first.id)
    wait_until(lambda: approver.get_job(job.id).counts.get("succeeded"))
    approver.deny_job(job.id, "not w2")
    ended = site.client().wait_job(job.id, 20)
    assert (ended.state, ended.counts) == ("denied", {"succeeded": 1, "denied": 1})


def test_retry_takes_the_hosts_that_did_not_succeed(site, tmp_path):
    client, script = site.client(), site.script(tmp_path, failing=["w3"])
    first = client.run_many("w*", "exec", script, batch=1, max_fail=0)[0].job_id
    (tmp_path / "w3.fail").unlink()
    again = client.wait_job(client.retry_job(first).id, 20)
    assert (again.agents, again.state, again.retry_of) == (["w3", "w4"], "succeeded", first)
    assert again.rollout.batch == 1
    with pytest.raises(ConflictError, match="nothing to retry"):
        client.retry_job(again.id)


def test_retry_asks_for_the_secrets_again(site):
    client = site.client()
    job_id = client.run_many("w3,w4", "tailored", {"password": "hunter2"})[0].job_id
    with pytest.raises(InvalidRequestError, match="Give them again: password="):
        client.retry_job(job_id, failed=False)
    again = client.retry_job(job_id, {"password": "hunter2"}, failed=False)
    assert client.wait_job(again.id, 20).state == "succeeded"
    for path in site.profile.parent.glob("consortium.db*"):
        assert b"hunter2" not in path.read_bytes()


def test_each_step_works_over_rest(site):
    profile = site.client().profile
    context = ssl.create_default_context(cafile=profile.ca)

    def rest(path, body=None):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {profile.token}"}
        request = urllib.request.Request(f"{profile.url}/api/v1{path}", data, headers)
        with urllib.request.urlopen(request, context=context) as response:
            return json.load(response)

    new = {"target": "locked,w1", "capability": "exec", "arguments": {"command": "true"}}
    assert [each["would"] for each in rest("/jobs/dry-run", new)] == ["deny", "run"]
    job = rest("/jobs", new | {"rollout": {"batch": "50%"}})["id"]
    assert rest(f"/jobs/{job}?wait=20")["counts"] == {"denied": 1, "succeeded": 1}
    assert [task["agent"] for task in rest(f"/jobs/{job}/results?cursor=1")["ended"]] == ["w1"]
    assert len(rest(f"/jobs/{job}/tasks")) == len(rest(f"/tasks?job={job}")) == 2
    assert rest("/jobs?state=failed&limit=1")[0]["id"] == job
    assert job not in [each["id"] for each in rest(f"/jobs?before={job}")]
    assert rest(f"/jobs/{job}/retry", {})["agents"] == ["locked"]
    assert rest(f"/jobs/{job}/cancel", {})["state"] == "failed"
    assert all(
        task["job_id"] and task["finished_at"] for task in rest("/tasks", new | {"wait": True})
    )


class Opened(Harness):
    async def _start_server(self):
        self.server = await super()._start_server()
        return self.server


async def test_a_large_job_comes_in_pages_and_goes_with_its_last_task(monkeypatch):
    monkeypatch.setattr(stored, "PAGE_BYTES", 50_000)
    monkeypatch.setattr("consortium.server.jobs.run._LINGER_SECONDS", 0)
    async with Opened() as h:
        names = [f"n{number:04}" for number in range(1200)]
        for name in names:
            h.server.resources.roster.add(Member(name, name, "", {}, 0))
        tasks = await h.client.run_many("n*", "ping", batch=500)
        assert [task.agent for task in tasks] == names
        job_id = tasks[0].job_id
        await async_wait_until(lambda: not h.server.tasks.dispatcher.jobs)
        pages = [update.ended async for update in h.client.watch_job(job_id)]
        assert max(map(len, pages)) < 100
        assert sorted(task.agent for page in pages for task in page) == names
        assert await h.client.job_tasks(job_id) == tasks

        live = await h.client.submit_job("n0000,n0001", "ping", batch=1, pause=3600)
        await anext(h.client.watch_job(live.id))
        await h.server.sweeper.sweep(time.time() + 100 * 86400)
        assert [job.id for job in await h.client.list_jobs()] == [live.id]
        assert len(await h.client.list_tasks()) == 2
