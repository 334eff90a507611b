from datetime import timedelta

import pytest

from consortium.protocol.access import Action, Grant
from tests.processes import wait_until


def states(tasks):
    return " ".join(task.state for task in tasks)


def starts(folder):
    return {path.stem: len(path.read_text()) for path in folder.glob("*.ran")}


@pytest.mark.parametrize(
    ("options", "failing", "expected"),
    [
        ({"max_fail": 0}, ["w2"], "succeeded failed expired expired"),
        ({"max_fail": "25%"}, ["w1"], "failed succeeded succeeded succeeded"),
        ({"max_fail": "25%"}, ["w1", "w3"], "failed succeeded failed expired"),
        ({"max_fail": "24%"}, ["w1"], "failed expired expired expired"),
        ({"max_fail": 3, "canary": True}, ["w1"], "failed expired expired expired"),
        ({"canary": True}, ["w2"], "succeeded failed succeeded succeeded"),
    ],
)
def test_no_host_starts_past_the_failure_limit(site, tmp_path, options, failing, expected):
    client, script = site.client(), site.script(tmp_path, failing=failing)
    tasks = client.run_many("w*", "exec", script, batch=1, **options)
    job = client.get_job(tasks[0].job_id)
    assert (states(tasks), job.state) == (expected, "failed")
    for task in tasks:
        assert (task.agent in starts(tmp_path)) == (task.state != "expired")
        if task.state == "expired":
            assert (task.message, task.started_at) == (f"Not started. {job.message}", None)
            assert "canary w1" in job.message or "over the limit" in job.message


def test_a_job_outlives_kills_in_a_batch_and_in_a_pause(site, tmp_path):
    client, script = site.client(), site.script(tmp_path, held=["w2"])
    job = client.submit_job("w*", "exec", script, batch=2, pause=3)
    updates = client.watch_job(job.id)
    seen = next(updates).ended
    wait_until(lambda: "w2" in starts(tmp_path))
    site.server.kill()
    site.server.start()
    assert client.get_job(job.id).counts == {"succeeded": 1, "running": 1, "queued": 2}
    (tmp_path / "go").touch()
    wait_until(lambda: client.get_job(job.id).paused_until)
    site.server.kill()
    site.server.start()
    seen += [task for update in updates for task in update.ended]
    assert sorted(task.agent for task in seen) == job.agents
    assert client.get_job(job.id).state == "succeeded"
    assert starts(tmp_path) == dict.fromkeys(job.agents, 1)
    assert seen[2].started_at - seen[1].finished_at >= timedelta(seconds=2.99)
    client.wait_for_agents("locked,w*")


def test_cancel_stops_what_runs_and_starts_no_more(site, tmp_path):
    client = site.client()
    job = client.submit_job("w*", "exec", site.script(tmp_path, held=["w2"]), batch=1)
    wait_until(lambda: "w2" in starts(tmp_path))
    client.cancel_job(job.id)
    assert client.wait_job(job.id, 20).state == "cancelled"
    assert states(client.job_tasks(job.id)) == "succeeded cancelled cancelled cancelled"
    assert set(starts(tmp_path)) == {"w1", "w2"}


def test_cancel_ends_a_pause(site):
    client = site.client()
    job = client.submit_job("w*", "ping", canary=True, pause=3600)
    wait_until(lambda: client.get_job(job.id).paused_until)
    client.cancel_job(job.id)
    assert client.wait_job(job.id, 20).counts == {"succeeded": 1, "cancelled": 3}


def test_the_list_is_frozen_but_the_rights_are_not(site, tmp_path):
    admin = site.client()
    user = site.user("fading", "fading", [Grant([Action.RUN], ["exec"])])
    job = user.submit_job("role=web", "exec", site.script(tmp_path, held=["w1"]), batch=1)
    admin.label_agent("locked", {"role": "web"})
    admin.save_role("fading", [Grant([Action.RUN], ["exec"], "w1,w2")])
    (tmp_path / "go").touch()
    user.wait_job(job.id, 20)
    admin.label_agent("locked", remove=["role"])
    assert states(user.job_tasks(job.id)) == "succeeded succeeded denied denied"
