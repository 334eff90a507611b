import json
import os
import signal
import subprocess

import pytest

from consortium.cli.job_watch import JobWatch
from consortium.protocol.access import ApprovalRule
from tests.processes import PATIENCE, wait_until
from tests.terminal import Terminal


def exec_words(site, folder, target, *options, **kinds):
    script = site.script(folder, **kinds)
    return ["exec", target, "--cwd", folder, *options, "--", script["command"]]


def objects(done):
    return [json.loads(line) for line in done.stdout.splitlines()]


@pytest.mark.parametrize("batches", [[], ["--batch", "1"]])
def test_each_kind_of_failure_exits_the_same_with_and_without_batches(site, tmp_path, batches):
    def run(target, *options):
        done = site.cli(*exec_words(site, tmp_path, target, "--json", *options, failing=["w2"]))
        return done.returncode, sorted(f"{task['agent']} {task['state']}" for task in objects(done))

    assert run("w1,w3", *batches) == (0, ["w1 succeeded", "w3 succeeded"])
    assert run("away,w1", *batches) == (1, ["away expired", "w1 succeeded"])
    assert run("w2,w3", *batches) == (1, ["w2 failed", "w3 succeeded"])
    assert run("none*", *batches) == (255, [])
    assert site.cli("run", "none*", "ping", *batches).returncode == 2
    os.kill(site.agents["w4"].pid, signal.SIGSTOP)
    try:  # Linked, but silent.
        silent = run("w3,w4", "--timeout", "0.5s", *batches)
    finally:
        os.kill(site.agents["w4"].pid, signal.SIGCONT)
    assert silent == (1, ["w3 succeeded", "w4 interrupted"])
    wait_until(lambda: site.client().run("w4", "ping").state == "succeeded")


def test_a_stopped_rollout_is_summed_up_shown_and_retried(site, tmp_path):
    done = site.cli(*exec_words(site, tmp_path, "w*", "--batch=1", "--max-fail=0", failing=["w2"]))
    assert done.returncode == 1
    assert sorted(done.stdout.splitlines()) == [b"w1 | fine", b"w2 | broken"]
    lines = done.stderr.decode().splitlines()
    job = lines[0].split()[1]
    assert "2 hosts expired: w3, w4" in lines
    assert lines[-3:] == [
        "Stopped: 1 of 4 hosts failed, which is over the limit of 0.",
        f"To retry those that did not succeed: consortium jobs retry {job}",
        "4 tasks: 1 succeeded, 1 failed, 2 expired",
    ]
    assert b"1 host failed: w2" in site.cli("jobs", "show", job).stdout
    assert b"1/4" in site.cli("jobs", "list", "--state", "failed", "--limit", 1).stdout
    assert len(objects(site.cli("tasks", "list", "--job", job, "--json"))) == 4
    assert site.cli("jobs", "wait", job).returncode == 1
    (tmp_path / "w2.fail").unlink()
    again = site.cli("jobs", "retry", job, "--failed", "--json")
    assert (again.returncode, [task["agent"] for task in objects(again)]) == (0, ["w2", "w3", "w4"])


def test_online_and_dry_run(site):
    done = site.cli("exec", "away,w1", "--online", "--", "echo hi")
    assert (done.returncode, done.stdout) == (0, b"w1   | hi\n")
    assert done.stderr.startswith(b"Skipped 1 offline or revoked: away\n")
    done = site.cli("exec", "locked,w1,w2", "--dry-run", "--canary", "--", "true")
    rows = [line.split()[:3] for line in done.stdout.decode().splitlines()[1:]]
    assert rows == [["locked", "1", "deny"], ["w1", "2", "run"], ["w2", "2", "run"]]
    assert (done.returncode, site.cli("run", "w*", "ping", "--dry-run").returncode) == (1, 0)


def test_one_name_makes_no_job(site):
    assert objects(site.cli("exec", "w1", "--json", "--", "true"))[0]["job_id"] is None


@pytest.mark.parametrize(
    ("number", "state"),
    [(signal.SIGHUP, "succeeded"), (signal.SIGTERM, "succeeded"), (signal.SIGINT, "cancelled")],
)
def test_only_ctrl_c_cancels_a_job(site, tmp_path, number, state):
    words = exec_words(site, tmp_path, "w1,w2", "--batch=1", held=["w1"])
    process = site.spawn("consortium", *words, stdin=subprocess.DEVNULL)
    job = process.stderr.readline().split()[1].decode()
    process.send_signal(number)
    assert process.wait(PATIENCE) != 0
    (tmp_path / "go").touch()
    assert objects(site.cli("jobs", "wait", job, "--json"))[0]["state"] == state


def test_detach_then_cancel(site, tmp_path):
    words = exec_words(site, tmp_path, "w1,w2", "--canary", "--detach", "--json", held=["w1"])
    first, second = objects(site.cli(*words))
    assert (first["state"], second["state"]) == ("running", "queued")
    done = site.cli("jobs", "cancel", first["job_id"])
    assert (done.returncode, done.stdout) == (0, b"Cancelled. 2 tasks: 2 cancelled\n")


def test_every_batch_gets_the_input(site):
    done = site.cli("exec", "w1,w2", "--batch=1", "--", "wc -c", input=bytes(20_000_000))
    assert done.stdout.split() == [b"w1", b"|", b"20000000", b"w2", b"|", b"20000000"]


@pytest.mark.parametrize("kind", ["exec", "run"])
def test_a_terminal_counts_by_state(site, tmp_path, kind):
    words = exec_words(site, tmp_path, "w1,w2,w3", "--batch=1", held=["w2"])
    if kind == "run":
        words = ["run", words[1], "exec", "--batch=1", f"cwd={tmp_path}", f"command={words[-1]}"]
    with Terminal(site, *words) as terminal:
        terminal.expect(b"3 tasks: 1 queued, 1 running, 1 succeeded")
        (tmp_path / "go").touch()
        terminal.expect(b"3 hosts ")
        assert terminal.exit_code() == 0


async def test_pages_give_all_the_output_of_hosts_that_are_not_followed(site):
    output = {"w1": b"", "w2": b""}

    def collect(task, update):
        output[task.agent] += b"".join(each.data for each in update.output)

    async with site.async_client() as client:
        for command in ("printf 'a\\377'", "head -c 300000 /dev/zero", "echo z"):
            job = await client.submit_job("w1,w2", "exec", {"command": command})
            await JobWatch(client, job).to_end(collect, output=True)
    assert set(output.values()) == {b"a\xff" + bytes(300_000) + b"z\n"}


def test_an_approver_sees_the_message_and_the_hosts(site, tmp_path):
    admin, profile = site.client(), tmp_path / "profile.toml"
    site.cli("users", "add", "checker", "--role", "operator", "--profile-out", profile)
    admin.save_approval_rule(ApprovalRule("all", ["exec"]))
    good, bad = (admin.submit_job("w*", "exec", {"command": "true"}, batch=2) for _ in range(2))
    admin.remove_approval_rule("all")
    shown = site.cli("jobs", "approve", good.id, "--profile", profile).stderr.decode()
    assert "w1, w2, w3, w4" in shown and '"true"' in shown
    site.cli("jobs", "deny", bad.id, "--reason", "no", "--profile", profile)
    assert admin.wait_job(good.id, PATIENCE).counts == {"succeeded": 4}
    assert admin.wait_job(bad.id, PATIENCE).counts == {"denied": 4}


def test_a_submitter_hears_that_a_later_batch_has_come_to_need_approval(fleet):
    fleet.add_agent("a", allow=["exec"])
    fleet.add_agent("b", allow=["exec"])
    admin, go = fleet.client(), fleet.folder / "go"
    wait = f"until [ -e {go} ]; do sleep 0.02; done"
    process = fleet.spawn("consortium", "exec", "-n", "*", "--batch", "1", "--", wait)
    wait_until(lambda: admin.list_tasks(state="running"))
    admin.save_approval_rule(ApprovalRule("all", ["exec"]))
    go.touch()
    (held,) = wait_until(lambda: admin.list_tasks(state="awaiting_approval"))
    told = b""

    def heard():
        nonlocal told
        told += process.stderr.read() or b""
        return b"awaits approval" in told

    os.set_blocking(process.stderr.fileno(), False)
    wait_until(heard)
    assert (held.agent, held.started_at) == ("b", None)


def test_an_upload_to_many_is_bounded(site, tmp_path):
    (tmp_path / "file").write_text("x")
    done = site.cli("cp", "--json", "--parallel=1", tmp_path / "file", f"w1,w2:{tmp_path}/copy")
    one, two = (site.client().get_task(task["id"]) for task in objects(done))
    assert (done.returncode, one.finished_at <= two.started_at) == (0, True)
