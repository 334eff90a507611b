"""Users, tokens, roles, approvals and secrets, from the command line."""

import json
import re
import stat
import tomllib

import pytest

from tests.processes import wait_until
from tests.terminal import Terminal

CAPABILITIES = """
from consortium.framework.agents import BaseAgentCapability, Success
from consortium.framework.options import SingleValueOption


class Changing(BaseAgentCapability):
    name = "changing"

    async def on_launch(self, message):
        message.command, message.arguments = "ping", {"note": "\\x1b[2J\\u0430"}
        return message


class Unlock(BaseAgentCapability):
    name = "unlock"
    options = {SingleValueOption(name="key", secret=True)}

    async def execute(self, message):
        return Success(data={"backwards": self.task.arguments["key"][::-1]})
"""
ROLE = """rights = ["audit"]

[[grants]]
actions = ["run"]
capabilities = ["exec"]
arguments = { argv = ["echo", "*"] }
"""
ABSENCE = 2


@pytest.fixture(scope="module")
def office(module_fleet):
    """Whatever junior runs awaits approval."""
    fleet, folder = module_fleet, module_fleet.folder / "capabilities"
    folder.mkdir()
    (folder / "ours.py").write_text(CAPABILITIES)
    fleet.start_server("--capabilities", folder, limits={"operator_absence": ABSENCE})
    fleet.add_agent("web1", ["exec", "shell", "upload", "download"])
    ok(fleet, "users add junior --role operator --profile-out junior.toml")
    ok(fleet, "approvals add all --capability * --role operator")
    return fleet


def ok(fleet, words, **options):
    run = fleet.cli(*words.split(), **options)
    assert run.returncode == 0, run.stderr.decode()
    return run.stdout.decode()


def fails(fleet, words, code, **options):
    run = fleet.cli(*words.split(), **options)
    assert run.returncode == code, run.stderr.decode()
    return run.stderr.decode()


def as_junior(fleet, words):
    process = fleet.spawn("consortium", "--profile", "junior.toml", *words.split())
    return process, awaited(process)


def awaited(process):
    line = process.stderr.readline().decode()
    assert "awaits approval" in line
    return re.search(r"consortium tasks approve (\S+)", line)[1]


def test_a_new_profile_is_private_and_needs_no_other_file(office):
    url = f"https://localhost:{office.api_address.split(':')[1]}"
    ok(office, f"users add ann --role viewer --profile-out ann.toml --url {url}", umask=0)
    path = office.folder / "ann.toml"
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    profile = tomllib.loads(path.read_text())
    assert profile["url"] == url
    path.write_text(path.read_text().replace(profile["ca"], "/not/on/this/machine"))
    assert "web1" in ok(office, "--profile ann.toml agents list")
    assert "may not run" in fails(office, "--profile ann.toml run web1 ping", 1)
    assert "may not run" in fails(office, "--profile ann.toml exec web1 -- id", 255)
    assert "may not run" in fails(office, "--profile ann.toml shell web1", 255)
    assert "'administer'" in fails(office, "--profile ann.toml users list", 1)

    assert json.loads(ok(office, "users role ann admin --json"))["role"] == "admin"
    assert re.fullmatch(r"consortium_\S+\n", ok(office, "tokens create ann"))
    made = ok(office, "--profile ann.toml tokens create ann --profile-out ann2.toml --json")
    assert len(ok(office, "--profile ann2.toml tokens list ann --json").splitlines()) == 3
    ok(office, f"tokens revoke {json.loads(made)['id']}")
    assert "revoked" in fails(office, "--profile ann2.toml agents list", 1)
    ok(office, "users remove ann")
    assert "ann" not in ok(office, "users list")


@pytest.mark.parametrize(
    ("words", "code", "reason"),
    [
        ("--role viewer --profile-out junior.toml", 1, "exists already"),
        ("--role viewer --profile-out no/such/bob.toml", 1, "Cannot write"),
        ("--role veiwer --profile-out bob.toml", 2, "No role is named"),
        ("--role viewer --profile-out bob.toml --ttl 400d", 2, "ttl must be at most 366d."),
    ],
)
def test_a_failed_add_leaves_no_user_and_no_file(office, words, code, reason):
    before = {path: path.read_bytes() for path in office.folder.glob("*.toml")}
    assert reason in fails(office, f"users add bob {words}", code)
    assert before == {path: path.read_bytes() for path in office.folder.glob("*.toml")}
    assert "bob" not in [user.name for user in office.client().list_users()]


def test_roles_from_flags_and_from_files(office):
    path = office.folder / "role.txt"
    from_flags = ok(office, "roles set a --run tail,ls --target env=x --argument path=/a/* --json")
    narrowing = {"target": "env=x", "arguments": {"path": "/a/*"}}
    grant = {"actions": ["run"], "capabilities": ["tail", "ls"], **narrowing}
    assert json.loads(from_flags)["grants"] == [grant]
    path.write_text(ok(office, "roles show a"))
    assert ok(office, "roles set a --file role.txt --json") == from_flags
    path.write_bytes(ROLE.replace("\n", "\r\n").encode("utf-8-sig"))
    assert ok(office, "roles set a --file role.txt").splitlines() == [
        "Saved the role a.",
        "  run exec on *, with patterns",
        "  rights: audit",
    ]
    shown = ok(office, "roles show a")
    assert 'argv = ["echo", "*"]' in shown
    saved = tomllib.loads(shown)
    assert saved["grants"] == [{**tomllib.loads(ROLE)["grants"][0], "target": "*"}]
    for right, wrong, words in [
        ("arguments", "argument", "unknown key 'argument'. Did you mean 'arguments'?"),
        (ROLE, "", "holds no grants"),
        ('"run"', '"Run"', "'Run' is not one of run, read, approve."),
    ]:
        path.write_text(ROLE.replace(right, wrong))
        assert words in fails(office, "roles set a --file role.txt", 2)
    assert "run exec on *, with patterns" in ok(office, "roles list")
    ok(office, "roles remove a")
    assert "No role" in fails(office, "roles show a", 2)


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("--run tail,builtin.l* --target web* --argument path=/a/*", None),
        ("--run tial --argument path=/a/*", "No capability matches 'tial'. Did you mean 'tail'?"),
        ("--run tail --read tail --target rol=web", "No agent matches 'rol=web'"),
        ("--run tail --argument paht=/a/*", "'paht' is no option of tail. Did you mean 'path'?"),
    ],
)
def test_a_role_that_matches_nothing_is_saved_with_a_warning(office, words, warning):
    lines = fails(office, f"roles set b {words}", 0).splitlines()
    assert [warning in line for line in lines] == ([True] if warning else [])
    ok(office, "roles remove b")


def test_a_refusal_says_what_the_grant_admits_and_what_a_pipe_adds(office):
    (office.folder / "narrow.txt").write_text(ROLE)
    ok(office, "roles set narrow --file narrow.txt")
    ok(office, "users add nell --role narrow --profile-out nell.toml")
    refusal = fails(office, "--profile nell.toml exec web1 -n -- id", 255)
    assert 'admits only {"argv": ["echo", "*"]}' in refusal
    assert "use -n" not in refusal
    assert "use -n" in fails(office, "--profile nell.toml exec web1 -- echo a", 255, input=b"x")


def test_approving_under_the_wrong_noun_names_the_right_one(office):
    assert "consortium tasks approve ID" in fails(office, "approvals approve 1", 2)
    assert "consortium jobs" in fails(office, "tasks approve 1", 2)
    assert "consortium tasks" in fails(office, "jobs approve 1", 2)


def test_a_servers_folder_is_no_profile(office):
    folder = office.folder / "data"
    folder.mkdir()
    assert str(folder / "admin.toml") in fails(office, f"--profile {folder} agents list", 2)


def test_rules_are_listed_and_removed(office):
    ok(office, "approvals add other --capability ls,tail --target env=prod")
    assert re.search(r"other +ls,tail +env=prod", ok(office, "approvals list"))
    ok(office, "approvals remove other")
    assert [rule.name for rule in office.client().list_approval_rules()] == ["all"]


def test_a_changed_message_is_approved_only_by_its_revision(office):
    process, task_id = as_junior(office, "run web1 changing")
    assert "second person" in fails(office, f"--profile junior.toml tasks approve {task_id}", 1)
    ok(office, f"tasks approve {task_id}")
    assert awaited(process) == task_id
    shown = fails(office, f"tasks approve {task_id} --yes", 1)
    assert re.search(r"host: +web1\n(.*\n)+interactive: +no\nhandler: +ping", shown)
    assert r'"\u001b[2J\u0430"' in shown
    assert "add --revision 2" in shown
    assert "not 1" in fails(office, f"tasks approve {task_id} --revision 1", 1)
    ok(office, f"tasks approve {task_id} --revision 2")
    assert process.wait() == 0
    assert re.search(
        r"approval:\n(.*\n)+  approved by: +admin", ok(office, f"tasks show {task_id}")
    )


def test_a_terminal_is_asked(office):
    process, task_id = as_junior(office, "exec -n web1 -- id")
    for verb, answer, code in [
        ("approve", b"\n", 1),
        ("approve", b"\x03", 130),
        ("deny", b"y\n", 0),
    ]:
        assert office.client().get_task(task_id).state == "awaiting_approval"
        with Terminal(office, "tasks", verb, task_id) as terminal:
            terminal.expect(b'"id"')
            terminal.expect(b"[y/N]")
            terminal.type(answer)
            assert terminal.exit_code() == code
    assert process.wait() == 255
    assert b"Denied by admin" in process.stderr.read()


def test_input_and_copies_outlast_a_long_wait(office):
    (source := office.folder / "source").write_bytes(content := bytes(range(256)) * 20_000)
    with source.open("rb") as stdin:
        words = ["--profile", "junior.toml", "exec", "web1", "--", "wc", "-c"]
        piped = office.spawn("consortium", *words, stdin=stdin)
    up, up_id = as_junior(office, f"cp source web1:{office.folder}/up")
    down, down_id = as_junior(office, f"cp web1:{source} down")
    piped_id, client = awaited(piped), office.client()
    with Terminal(office, "--profile", "junior.toml", "shell", "web1") as terminal:
        terminal.expect(b"awaits approval")
        assert terminal.modes() == terminal.first_modes
        with pytest.raises(TimeoutError):
            client.wait(piped_id, 1.5 * ABSENCE)
        assert b"input that you will not see" in office.cli("tasks", "approve", piped_id).stderr
        for task_id in (up_id, down_id, client.list_tasks(capability="shell")[0].id):
            client.approve(task_id)
        wait_until(lambda: terminal.modes() != terminal.first_modes)
        terminal.type(b"exit 7\n")
        assert terminal.exit_code() == 7
    assert int(piped.stdout.read()) == len(content)
    assert up.wait() == down.wait() == piped.wait() == 0
    assert (office.folder / "up").read_bytes() == (office.folder / "down").read_bytes() == content


def test_a_secret_from_a_file_a_variable_or_a_prompt(office):
    secret, run = " a=b pass ", "run web1 unlock --json"
    (office.folder / "key").write_bytes(f"{secret}\r\n".encode("utf-8-sig"))
    for source in ("--from-file key=key", "--from-env key=KEY"):
        printed = ok(office, f"{run} {source}", env={**office.env, "KEY": secret})
        assert json.loads(printed)["data"] == {"backwards": secret[::-1]}
        assert secret not in printed
    with Terminal(office, *run.split(), "--prompt", "key") as terminal:
        terminal.expect(b"key:")
        wait_until(lambda: terminal.modes() != terminal.first_modes)
        terminal.type(f"{secret}\n".encode())
        terminal.expect(secret[::-1].encode())
        assert secret.encode() not in terminal.screen
    assert "hunter2" not in fails(office, f"{run} --from-env key=hunter2", 2)
    assert "needs a terminal" in fails(office, f"{run} --prompt key", 2)
    assert secret not in office.server.log()


def test_whoami(office):
    me = json.loads(ok(office, "--profile junior.toml whoami --json"))
    assert (me["user"], me["role"]) == ("junior", "operator")
    assert me["server"] == f"https://{office.api_address}"
