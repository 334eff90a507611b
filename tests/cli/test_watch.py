import signal

import pytest


def start_lingering(web, *words):
    process = web.spawn("consortium", "run", "web1", "linger", *words)
    assert process.stdout.readline() == b"tick\n"
    [task] = web.client().list_tasks(capability="linger", limit=1)
    return process, task.id


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_first_signal_cancels_and_waits(web, number):
    process, task_id = start_lingering(web)
    process.send_signal(number)
    output, _ = process.communicate()
    assert process.returncode == 1
    assert output.splitlines()[-1].startswith(b"cancelled")
    assert web.client().get_task(task_id).state == "cancelled"


def test_the_second_signal_leaves_at_once(web):
    process, _ = start_lingering(web, "stubborn=true")
    process.send_signal(signal.SIGINT)
    assert process.stderr.readline().startswith(b"Cancelling.")
    process.send_signal(signal.SIGINT)
    output, errors = process.communicate()
    assert (process.returncode, errors.strip()) == (130, b"")
    assert b"cancelled" not in output


def test_a_closed_pipe_is_quiet_and_cancels(web):
    process, task_id = start_lingering(web)
    process.stdout.close()
    assert (process.wait(), process.stderr.read()) == (1, b"")
    assert web.client().wait(task_id).state == "cancelled"
