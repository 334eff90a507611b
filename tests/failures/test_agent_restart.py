import shutil

import pytest

from tests.failures.scenes import (
    BUILT_INS,
    agent_behind_proxy,
    spooled,
    start_held,
    wait_offline,
)
from tests.processes import PATIENCE, AgentProcess, wait_until


@pytest.fixture(scope="module")
def fleet(module_fleet):
    module_fleet.start_server(limits={"drop_grace": 0.2})
    return module_fleet


def test_a_killed_agents_task_is_interrupted_and_not_run_again(fleet):
    agent, client = fleet.add_agent("killed", BUILT_INS), fleet.client()
    held, task = start_held(fleet, "killed", "killed")
    wait_until(lambda: next(client.watch(task.id)).output)
    agent.kill()
    agent.start()
    task = client.wait(task.id, PATIENCE)
    assert (task.state, task.data["stdout"]) == ("interrupted", "before\n")
    assert "agent restarted" in task.message
    assert client.run("killed", "exec", {"command": "true"}).state == "succeeded"
    assert held.starts == 1


def test_a_signal_drains_for_the_stated_time(fleet):
    agent, client = fleet.add_agent("drained", BUILT_INS, args=["--drain", "3s"]), fleet.client()
    quick, quick_task = start_held(fleet, "drained", "quick")
    slow, slow_task = start_held(fleet, "drained", "slow")
    agent.process.terminate()
    wait_until(lambda: "2 running task(s) get 3 s" in agent.log())
    quick.release()
    assert client.wait(quick_task.id, PATIENCE).state == "succeeded"
    later = client.submit("drained", "ping", queue_for=600)
    assert agent.process.wait(PATIENCE) == 0
    slow_task = client.wait(slow_task.id, PATIENCE)
    assert (slow_task.state, slow_task.data["stdout"]) == ("interrupted", "before\n")
    assert client.get_task(later.id).state == "queued"
    agent.start()
    assert client.wait(later.id, PATIENCE).state == "succeeded"
    assert slow.starts == 1


def test_a_finished_result_outlasts_a_kill(fleet):
    with agent_behind_proxy(fleet, "finished") as (agent, proxy):
        held, task = start_held(fleet, "finished", "finished")
        proxy.go_down()
        held.finish()
        wait_until(lambda: any(b"finished" in path.read_bytes() for path in spooled(agent)))
        agent.kill()
        proxy.refusing = False
        agent.start()
        task = fleet.client().wait(task.id, PATIENCE)
        assert (task.state, task.data["stdout"]) == ("succeeded", "before\nafter\n")
        wait_until(lambda: not spooled(agent))


def test_a_task_for_an_offline_agent_expires_and_never_runs(fleet):
    agent, client = fleet.add_agent("away", BUILT_INS), fleet.client()
    agent.stop()
    wait_offline(fleet, "away")
    touch = {"argv": ["touch", str(fleet.folder / "ran")]}
    unasked, waited = (client.run("away", "exec", touch, queue_for=wait) for wait in (0, 0.3))
    cancelled = client.cancel(client.submit("away", "exec", touch, queue_for=600).id)
    assert (unasked.state, waited.state, cancelled.state) == ("expired", "expired", "cancelled")
    assert "--queue-for" in unasked.message
    assert "stayed offline" in waited.message
    agent.start()
    assert client.run("away", "exec", {"command": "true"}).state == "succeeded"
    assert not (fleet.folder / "ran").exists()


def test_a_copied_folder_neither_takes_the_link_nor_runs_a_task_again(fleet):
    first, client = fleet.add_agent("twin", BUILT_INS), fleet.client()
    folder = shutil.copytree(first.folder, first.folder.with_name("copy"))
    held, task = start_held(fleet, "twin", "twin")
    copy = AgentProcess(fleet, folder, [*first.args[:3], folder], "twin")
    try:
        copy.start(wait=False)
        wait_until(lambda: "Two machines use the identity of twin" in copy.log())
        assert "consortium-agent leave" in client.get_agent("twin").conflict
        assert client.run("twin", "ping").state == "succeeded"
        assert "twin is offline" not in fleet.server.log()

        # The copy has never heard of the task, and must not be given it.
        first.kill()
        copy.wait_ready()
        # Also if the server forgets, before that task's end is stored, which copy it went to.
        fleet.server.kill()
        fleet.server.start()
        copy.wait_ready()
        assert client.wait(task.id, PATIENCE).state == "interrupted"
        assert client.run("twin", "exec", {"command": "true"}).state == "succeeded"
        assert held.starts == 1
    finally:
        copy.close()
