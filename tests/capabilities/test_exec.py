import asyncio
import os
import pwd
import sys

import psutil
import pytest

from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption
from consortium.handlers._relay import GATHER_SECONDS
from consortium.handlers.exec import REPLY_LIMIT
from consortium.testing import Harness, Limits
from tests.processes import async_wait_until

MIB = 1024 * 1024
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can become another user")


class Aimed(BaseAgentCapability):
    name = "aimed"
    options = (SingleValueOption(name="line"),)

    async def on_launch(self, message):
        message.command, message.arguments = "exec", {"command": message.arguments["line"]}
        return message


class Counted(Aimed):
    name = "counted"

    async def on_launch(self, message):
        message = await super().on_launch(message)
        message.arguments["stream"] = True
        return message

    async def on_execute(self):
        messages = 0
        while (await self.recv_from_agent()).payload:
            messages += 1
        return Success(data={"messages": messages})


@pytest.fixture
async def harness():
    async with Harness([Aimed, Counted], allow=["exec"]) as harness:
        yield harness


async def output_of(harness, task):
    streams = {"stdout": bytearray(), "stderr": bytearray()}
    async for update in harness.client.watch(task.id):
        for output in update.output:
            streams[output.stream] += output.data
    return streams["stdout"], streams["stderr"]


async def first_output(harness, task):
    async for update in harness.client.watch(task.id):
        if update.output:
            return update.output[0].data
    raise AssertionError(f"it ended with no output: {update.task}")


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("command", "state", "data"),
    [
        ("echo hi", "succeeded", (0, "hi\n", "")),
        ("echo out; echo err >&2; exit 3", "failed", (3, "out\n", "err\n")),
        ("kill -TERM $$", "failed", (143, "", "")),
        ("cat", "succeeded", (0, "", "")),
        ("exec >&- 2>&-; sleep 0.05; exit 4", "failed", (4, "", "")),
    ],
)
async def test_result(harness, command, state, data):
    task = await harness.run("exec", {"command": command})
    assert task.state == state
    assert task.data == dict(zip(("exit_code", "stdout", "stderr"), data, strict=True))


async def test_bytes_are_stored_unchanged(harness):
    task = await harness.run("exec", {"command": r"printf 'a\377\204b'"})
    assert task.data["stdout"] == "a\ufffd\ufffdb"
    assert await output_of(harness, task) == (b"a\xff\x84b", b"")
    (artifact,) = task.artifacts
    assert [chunk async for chunk in harness.client.read_artifact(artifact.id)] == [b"a\xff\x84b"]


async def test_a_character_in_two_reads_is_whole(harness):
    task = await harness.run("exec", {"command": r"printf '\303'; sleep 0.05; printf '\251'"})
    assert (task.data["stdout"], task.artifacts) == ("é", [])


@pytest.mark.parametrize("background", ["sleep 300", "yes >&2", "while :; do echo >&2; done"])
async def test_ends_with_the_main_process(harness, background):
    task = await harness.run("exec", {"command": f"{background} & echo $!"})
    if not is_gone(pid := int(task.data["stdout"])):
        os.kill(pid, 9)
    assert task.state == "succeeded"


@pytest.mark.parametrize(
    ("trap", "ending"), [("", "cancelled"), ("", "timed_out"), ("trap '' TERM;", "cancelled")]
)
async def test_a_stop_ends_the_whole_group(harness, trap, ending):
    command = f"{trap} sleep 300 & echo $!; wait"
    timeout = 0.5 if ending == "timed_out" else None
    task = await harness.submit("exec", {"command": command}, timeout=timeout)
    pid = int(await first_output(harness, task))
    if ending == "cancelled":
        await harness.client.cancel(task.id)
    assert (await harness.client.wait(task.id)).state == ending
    assert is_gone(pid)


async def test_a_stopping_agent_ends_the_group(harness):
    task = await harness.submit("exec", {"command": "sleep 300 & echo $!; wait"})
    pid = int(await first_output(harness, task))
    await harness.restart_agent()
    assert (await harness.client.wait(task.id)).state == "interrupted"
    assert is_gone(pid)


async def test_a_chatty_command_takes_few_messages(harness):
    task = await harness.run("counted", {"line": "for n in $(seq 20000); do echo $n; done"})
    seconds = (task.finished_at - task.started_at).total_seconds()
    assert task.data["messages"] <= 5 + 2 * seconds / GATHER_SECONDS


async def test_last_words_after_a_cancel_are_kept(harness):
    command = "trap 'echo bye; exit 0' TERM; echo hello; while :; do sleep 0.01; done"
    task = await harness.submit("exec", {"command": command})
    await first_output(harness, task)
    await harness.client.cancel(task.id)
    task = await harness.client.wait(task.id)
    assert (task.state, task.data["stdout"]) == ("cancelled", "hello\nbye\n")


async def test_large_output_on_both_streams_goes_to_artifacts(harness, tmp_path):
    (tmp_path / "a").write_bytes(a := os.urandom(10 * MIB))
    (tmp_path / "b").write_bytes(b := os.urandom(10 * MIB))
    command = "cat a & cat b >&2; wait; exit 5"
    task = await harness.run("exec", {"command": command, "cwd": str(tmp_path)})
    assert task.data["exit_code"] == 5
    assert {each.name: each.size for each in task.artifacts} == {"stdout": len(a), "stderr": len(b)}
    assert await output_of(harness, task) == (a, b)


async def test_output_outlasts_a_cut_and_a_server_restart(harness, tmp_path):
    command = "seq 500000; until [ -e go ]; do sleep 0.01; done; seq 500001 1000000"
    harness.cut_link(at_message=3)
    task = await harness.submit("exec", {"command": command, "cwd": str(tmp_path)})
    await async_wait_until(lambda: harness.cuts)
    await first_output(harness, task)
    await harness.restart_server()
    (tmp_path / "go").touch()
    stdout, _ = await output_of(harness, task)
    assert stdout == "".join(f"{n}\n" for n in range(1, 1_000_001)).encode()
    assert (await harness.client.wait(task.id)).state == "succeeded"


async def test_input_as_text_and_as_messages(harness):
    task = await harness.submit("exec", {"command": "cat", "stdin": "é1", "interactive": True})
    await harness.client.send_input(task.id, [b"2", b"3", {"end": True}])
    assert (await harness.client.wait(task.id)).data["stdout"] == "é123"


async def test_input_that_is_never_read_is_no_fault(harness):
    task = await harness.run("exec", {"command": "true", "stdin": "x" * MIB})
    assert task.state == "succeeded"


async def test_input_that_breaks_off_is_never_a_clean_end(tmp_path):
    async with Harness(allow=["exec"], limits=Limits(operator_absence=0.3)) as harness:
        command = "cat && touch complete"
        arguments = {"command": command, "cwd": str(tmp_path), "interactive": True}
        task = await harness.submit("exec", arguments)
        feeding = asyncio.create_task(harness.client.send_input(task.id, [b"half"]))
        await first_output(harness, task)
        feeding.cancel()
        task = await harness.client.wait(task.id)
    assert task.state == "failed"
    assert "input broke off" in task.message
    assert not (tmp_path / "complete").exists()


async def test_a_shell_for_a_user_with_a_nul_names_the_cause(harness):
    (harness.agent_folder / "policy.toml").write_text('allow = ["shell"]\n')
    assert "has no user" in (await harness.run("shell", {"user": "a\0"})).message


async def test_a_tilde_in_cwd_is_the_home(harness):
    places = [{}, {"cwd": "~"}, {"cwd": "~/."}]
    tasks = [await harness.run("exec", {"argv": ["pwd", "-P"], **place}) for place in places]
    assert len({task.data["stdout"] for task in tasks}) == 1


async def test_cwd_with_a_space(harness, tmp_path):
    (folder := tmp_path / "a b").mkdir()
    task = await harness.run("exec", {"argv": ["pwd", "-P"], "cwd": str(folder)})
    assert task.data["stdout"] == f"{folder.resolve()}\n"


@pytest.mark.parametrize(
    ("arguments", "cause", "exit_code"),
    [
        ({"command": "true", "cwd": "/no/such"}, "folder '/no/such': No such file", None),
        ({"command": "true", "cwd": "/dev/null"}, "folder '/dev/null': Not a directory", None),
        ({"argv": ["no-such-program"]}, "'no-such-program': No such file", 127),
        ({"argv": ["/dev/null"]}, "'/dev/null': Permission denied", 126),
        ({"command": "true", "user": "no-such-user"}, "no user 'no-such-user'", None),
        ({"command": "a\0b"}, "NUL", None),
        ({"command": "true", "env": {"A=B": "c"}}, "'env'", None),
        ({"command": "true", "argv": ["true"]}, "Give either", None),
        ({}, "Give either", None),
    ],
)
async def test_what_cannot_start_names_the_cause(harness, arguments, cause, exit_code):
    task = await harness.run("exec", arguments)
    assert (task.state, task.data.get("exit_code")) == ("failed", exit_code)
    assert cause in task.message


@pytest.mark.parametrize("value", ["01", "0777", "16:10", "no", "cn=a,dc=b", "x=1; echo $x"])
async def test_values_stay_text(harness, value):
    words = ["argv=sh", "argv=-c", 'argv=printf %s "$0|$V"', f"argv={value}", f"env=V={value}"]
    assert (await harness.run("exec", words=words)).data["stdout"] == f"{value}|{value}"


@as_root
async def test_runs_as_another_user(harness):
    nobody = pwd.getpwnam("nobody")
    command = "echo $(id -u) $(id -G) $USER $HOME >/dev/stdout"
    task = await harness.run("exec", {"command": command, "user": "nobody"})
    assert task.data["stdout"] == f"{nobody.pw_uid} {nobody.pw_gid} nobody {nobody.pw_dir}\n"


@as_root
async def test_a_folder_is_entered_with_the_users_rights(harness, tmp_path):
    tmp_path.chmod(0o700)
    (folder := tmp_path / "open").mkdir(mode=0o777)
    task = await harness.run("exec", {"command": "echo in", "user": "nobody", "cwd": str(folder)})
    assert (task.state, task.data.get("exit_code")) == ("failed", None)
    assert task.message == f"Cannot enter the folder '{folder}' as 'nobody': Permission denied."


@as_root
async def test_another_user_gets_the_variables_as_given(harness):
    env = {"a.b": "1", "IFS": ":", "PWD": "/x", "OPTIND": "z"}
    task = await harness.run("exec", {"argv": ["env"], "user": "nobody", "env": env})
    assert set(map("=".join, env.items())) <= set(task.data["stdout"].splitlines())


@pytest.mark.parametrize(
    ("arguments", "state"),
    [
        ({"argv": ["echo", "hi"]}, "succeeded"),
        ({"argv": ["true"]}, "denied"),
        ({"command": "echo hi"}, "denied"),
        ({"argv": ["echo", "hi"], "env": {"A": "b"}}, "denied"),
        ({"argv": ["echo", "hi"], "cwd": "/"}, "denied"),
        ({"argv": ["echo", "hi"], "user": "nobody"}, "denied"),
    ],
)
async def test_the_policy_is_enforced(harness, arguments, state):
    policy = 'allow = ["exec"]\n[exec]\nargv = [["echo", "*"]]\n'
    (harness.agent_folder / "policy.toml").write_text(policy)
    assert (await harness.run("exec", arguments)).state == state


async def test_another_capability_gets_one_reply(harness):
    task = await harness.run("aimed", {"line": "echo a; sleep 0.05; echo b; echo c >&2; exit 2"})
    assert (task.state, task.data) == (
        "failed",
        {"exit_code": 2, "stdout": "a\nb\n", "stderr": "c\n"},
    )


async def test_the_one_reply_says_when_it_is_cut(harness):
    script = "import os; os.write(1, b'\\xff' * 2**21); os.write(2, b'\\xff' * 2**21)"
    task = await harness.run("aimed", {"line": f'{sys.executable} -c "{script}"'})
    assert (task.state, task.data["truncated"]) == ("succeeded", True)
    assert len(task.data["stdout"]) == len(task.data["stderr"]) == REPLY_LIMIT
    assert "cut" in task.message


@pytest.mark.parametrize("stream", [True, False])
async def test_stdout_as_an_artifact_is_nowhere_else(harness, stream):
    arguments = {"command": "echo out; echo err >&2", "stdout_as_artifact": True, "stream": stream}
    task = await harness.run("exec", arguments)
    assert task.data == {"exit_code": 0, "stdout": "", "stderr": "err\n"}
    (artifact,) = task.artifacts
    assert [chunk async for chunk in harness.client.read_artifact(artifact.id)] == [b"out\n"]
