"""One restart, by each signal, under every kind of task at once."""

import ssl
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import msgspec
import pytest

from consortium.errors import ConflictError
from consortium.protocol.limits import MIB
from consortium.support.profile import Profile
from tests.failures.scenes import (
    BUILT_INS,
    Held,
    agent_behind_proxy,
    content_of,
    lines,
    noise,
    output_of,
    spooled,
    start_held,
    wait_offline,
)
from tests.processes import PATIENCE, Fleet, wait_until

CAPABILITIES = """
from consortium.framework.agents import BaseAgentCapability
from consortium.framework.options import SingleValueOption

class Fragile(BaseAgentCapability):
    name = "fragile"
    options = [SingleValueOption(name="command", description="A line for the shell.")]

    async def on_launch(self, message):
        message.command = "exec"
        message.arguments["stream"] = True
        return message

    async def on_execute(self):
        read = 0
        while True:
            read += len((await self.recv_from_agent()).payload.data)
            self.event_logger.update_progress(None, str(read))
"""
COUNT = 600_000
"""Lines: enough to pass several checkpoints, or to be spilled."""
CONTENT = noise(32)


def post_task(fleet, key, **body):
    profile = Profile.load(fleet.profile)
    return httpx.post(
        f"{profile.url}/api/v1/tasks",
        json={"target": "near", "capability": "exec", "wait": True, **body},
        headers={"Authorization": f"Bearer {profile.token}", "Idempotency-Key": key},
        verify=ssl.create_default_context(cafile=profile.ca),
        trust_env=False,
        timeout=PATIENCE,
    )


def start_commands(scene, pool):
    fleet, client, folder = scene.fleet, scene.client, scene.fleet.folder
    scene.held = held = {
        name: Held(folder, name, f"seq {COUNT}", f"seq {COUNT}")
        for name in ("sdk", "cli", "fragile")
    }
    scene.waiting = pool.submit(client.run, "near", "exec", held["sdk"].arguments)
    cli = fleet.spawn("consortium", "exec", "near", "--", "sh", "-c", held["cli"].command)
    scene.fragile = client.submit("near", "fragile", held["fragile"].arguments)
    scene.cli_start = cli.stdout.read(len(lines(COUNT)))
    scene.cli = pool.submit(lambda: (cli.stdout.read(), cli.wait()))
    scene.cat = cat = fleet.spawn("consortium", "exec", "near", "--", "cat")
    echoed = pool.submit(cat.stdout.read, 10 * MIB)
    cat.stdin.write(CONTENT[: 10 * MIB])
    cat.stdin.flush()
    scene.cat_start = echoed.result(PATIENCE)
    for each in held.values():
        each.wait_started()
    all_read = str(len(lines(COUNT)))
    wait_until(
        lambda: getattr(client.get_task(scene.fragile.id).progress, "message", 0) == all_read
    )
    scene.short, scene.short_task = start_held(fleet, "near", "short")


def start_transfers(scene, proxy):
    """Both stand still part of the way, each having passed a checkpoint if it was quick."""
    client, folder = scene.client, scene.fleet.folder
    (folder / "source").write_bytes(CONTENT)
    upload = {"artifact": client.put_artifact("a", CONTENT).id, "destination": str(folder / "copy")}
    proxy.stall_at = 30 * MIB
    scene.upload = client.submit("far", "upload", upload)
    scene.download = client.submit("far", "download", {"source": str(folder / "source")})
    wait_until(lambda: proxy.stall_at is None)


def queue_tasks(scene):
    scene.fleet.add_agent("asleep", BUILT_INS).stop()
    wait_offline(scene.fleet, "asleep")
    scene.queued = [scene.client.submit("asleep", "ping", queue_for=600) for _ in range(20)]


@pytest.fixture(scope="module", params=["stop", "kill"])
def scene(request, tmp_path_factory):
    with ThreadPoolExecutor(8) as pool, Fleet(tmp_path_factory.mktemp("fleet")) as fleet:
        (fleet.folder / "capabilities").mkdir()
        (fleet.folder / "capabilities" / "fragile.py").write_text(CAPABILITIES)
        server = fleet.start_server("--capabilities", fleet.folder / "capabilities")
        near = fleet.add_agent("near", BUILT_INS)
        scene = SimpleNamespace(fleet=fleet, client=fleet.client(), pool=pool)
        with agent_behind_proxy(fleet, "far") as (_, proxy):
            queue_tasks(scene)
            scene.once = {"command": f"echo >> {fleet.folder}/once"}
            scene.by_sdk = scene.client.run("near", "exec", scene.once, idempotency_key="sdk")
            scene.by_rest = post_task(fleet, "rest", arguments=scene.once).json()
            start_commands(scene, pool)
            start_transfers(scene, proxy)

            getattr(server, request.param)()
            proxy.cut()
            for held in (scene.short, *scene.held.values()):
                held.finish()
            server.start()
            yield scene
        assert "Traceback" not in server.log() + near.log()


def test_a_waiting_call_returns_with_all_output_once(scene):
    task = scene.waiting.result(PATIENCE)
    assert (task.state, scene.held["sdk"].starts) == ("succeeded", 1)
    assert output_of(scene.client, task.id) == lines(COUNT) * 2


def test_a_waiting_cli_prints_all_output_once(scene):
    rest, exit_code = scene.cli.result(PATIENCE)
    assert (exit_code, scene.held["cli"].starts) == (0, 1)
    assert scene.cli_start + rest == lines(COUNT) * 2


def test_input_goes_on_where_it_stopped(scene):
    rest, _ = scene.cat.communicate(CONTENT[10 * MIB : 12 * MIB], PATIENCE)
    assert scene.cat.returncode == 0
    assert scene.cat_start + rest == CONTENT[: 12 * MIB]


def test_a_command_that_ended_meanwhile_delivers_its_result(scene):
    task = scene.client.wait(scene.short_task.id, PATIENCE)
    assert (task.state, task.data["stdout"]) == ("succeeded", "before\nafter\n")


def test_a_download_ends_whole(scene):
    task = scene.client.wait(scene.download.id, PATIENCE)
    assert task.state == "succeeded"
    assert content_of(scene.client, task.data["artifact"]) == CONTENT
    assert [event.type for event in task.events] == ["INFO", "ARTIFACT"]


def test_an_upload_ends_whole(scene):
    assert scene.client.wait(scene.upload.id, PATIENCE).state == "succeeded"
    assert (scene.fleet.folder / "copy").read_bytes() == CONTENT


def test_a_task_that_is_not_resumable_is_interrupted_and_keeps_all_that_was_sent(scene):
    def with_late_end():
        task = scene.client.get_task(scene.fragile.id)
        return any("the handler ended" in event.message for event in task.events) and task

    wait_until(with_late_end)
    wait_until(lambda: all(each.complete for each in with_late_end().artifacts))
    task = with_late_end()
    assert (task.state, scene.held["fragile"].starts) == ("interrupted", 1)
    assert "fragile is not resumable" in task.message
    kept = {"late-payloads": b"", "late-messages.jsonl": b""}
    for artifact in sorted(task.artifacts, key=lambda each: each.created_at):
        kept[artifact.name] += content_of(scene.client, artifact.id)
    last = msgspec.json.decode(kept["late-messages.jsonl"].splitlines()[-1])["data"]
    rest = msgspec.convert(last.get("stdout", ""), bytes)
    assert last["exit_code"] == 0
    assert kept["late-payloads"] + rest == lines(COUNT) * 2


def test_the_offline_queue_keeps_its_order(scene):
    scene.fleet.agents["asleep"].start()
    tasks = [scene.client.wait(task.id, PATIENCE) for task in scene.queued]
    assert {task.state for task in tasks} == {"succeeded"}
    log = scene.fleet.agents["asleep"].folder / "activity.jsonl"
    wait_until(lambda: log.exists() and all(task.id in log.read_text() for task in tasks))
    assert sorted(tasks, key=lambda task: log.read_text().index(task.id)) == tasks


def test_a_key_makes_one_task_across_the_restart(scene):
    again = scene.client.run("near", "exec", scene.once, idempotency_key="sdk")
    assert again.id == scene.by_sdk.id
    assert post_task(scene.fleet, "rest", arguments=scene.once).json() == scene.by_rest
    assert (scene.fleet.folder / "once").read_text() == "\n\n"


def test_a_key_is_refused_for_another_request(scene):
    with pytest.raises(ConflictError, match="different request"):
        scene.client.run("near", "exec", {"command": "true"}, idempotency_key="sdk")
    assert post_task(scene.fleet, "rest", arguments={"command": "true"}).status_code == 409


def test_the_spool_is_emptied(scene):
    wait_until(lambda: not spooled(scene.fleet.agents["far"]))
