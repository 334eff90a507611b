from tests.failures.scenes import agent_behind_proxy, spooled, start_held
from tests.processes import PATIENCE, wait_until


def test_a_long_absence_interrupts_and_the_result_is_attached_later(fleet):
    fleet.start_server(limits={"absence": 0.3})
    client = fleet.client()
    with agent_behind_proxy(fleet, "far") as (agent, proxy):
        held, task = start_held(fleet, "far", "absent")
        proxy.go_down()
        task = client.wait(task.id, PATIENCE)
        assert task.state == "interrupted"
        assert "has been away for" in task.message
        held.finish()
        wait_until(lambda: spooled(agent))
        proxy.refusing = False
        wait_until(lambda: not spooled(agent))
        task = client.get_task(task.id)
        assert (task.state, held.starts) == ("interrupted", 1)
        assert [each.data["exit_code"] for each in task.events if "exit_code" in each.data] == [0]
