import json


def test_detach_then_show_wait_cancel_and_list(web):
    task_id = json.loads(web.cli("run", "web22", "linger", "--detach", "--json").stdout)["id"]

    impatient = web.cli("tasks", "wait", task_id, "--timeout", "200ms")
    assert impatient.returncode == 1
    assert b"has not ended" in impatient.stderr
    assert json.loads(web.cli("tasks", "show", task_id, "--json").stdout)["finished_at"] is None

    assert web.cli("tasks", "cancel", task_id).returncode == 0
    waited = web.cli("tasks", "wait", task_id, "--json")
    assert (waited.returncode, json.loads(waited.stdout)["state"]) == (1, "cancelled")

    listed = web.cli("tasks", "list", "--agent", "web22", "--state", "cancelled", "--limit", "1")
    _, row = listed.stdout.decode().splitlines()
    assert row.split()[:1] + row.split()[3:7] == [task_id, "admin", "web22", "linger", "cancelled"]


def test_a_task_that_succeeded_is_exit_0_to_wait_and_too_late_to_cancel(web):
    task_id = web.cli("run", "web1", "ping", "--detach").stdout.split()[0].decode()
    assert web.cli("tasks", "wait", task_id).returncode == 0
    late = web.cli("tasks", "cancel", task_id)
    assert late.returncode == 1
    assert b"succeeded" in late.stderr
