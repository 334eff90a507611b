import json
import shlex
import shutil

ANY_PORTS = ("--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0")


def start_up(fleet, *words):
    fleet.env.pop("CONSORTIUM_PROFILE", None)
    process = fleet.spawn("consortium", "up", *ANY_PORTS, *words)
    for awaited in (b"/sign-in/", b"Ctrl-C"):
        assert any(awaited in line for line in process.stdout), process.stderr.read()
    return process


def stop(process):
    process.terminate()
    assert (process.wait(), process.stderr.read()) == (0, b"")


def agent_folder(fleet):
    return fleet.folder / "home/.local/share/consortium/agent"


def test_it_starts_again_on_its_data_and_runs_a_new_capability_as_told(fleet):
    first = start_up(fleet)
    ping = json.loads(fleet.cli("run", "local", "ping", "--json").stdout)
    stop(first)

    advice = fleet.cli("capabilities", "new", "count").stdout.decode().splitlines()
    up, run = (shlex.split(line)[1:] for line in advice if line.startswith("  consortium "))
    second = start_up(fleet, *up[1:])
    assert fleet.cli("tasks", "wait", ping["id"]).returncode == 0
    assert b"total: 15" in fleet.cli(*run).stdout
    stop(second)


def test_it_outlives_a_crash_and_the_loss_of_the_agents_folder(fleet):
    first = start_up(fleet)
    first.kill()
    first.wait()
    shutil.rmtree(agent_folder(fleet))
    start_up(fleet)
    assert fleet.cli("run", "local", "ping").returncode == 0


def test_allow_never_writes_over_an_edited_policy(fleet):
    agent_folder(fleet).mkdir(parents=True)
    policy = agent_folder(fleet) / "policy.toml"
    policy.write_text('allow = ["ping"]\n')
    done = fleet.cli("up", *ANY_PORTS, "--allow", "exec")
    assert done.returncode == 1
    assert b"has been edited" in done.stderr
    assert policy.read_text() == 'allow = ["ping"]\n'


def test_the_agent_of_another_server_is_left_alone(fleet):
    fleet.start_server()
    fleet.agent_cli("enroll", fleet.client().create_invite().token, "--name", "real")
    before = {path: path.read_bytes() for path in agent_folder(fleet).iterdir()}
    done = fleet.cli("up", *ANY_PORTS, "--allow", "exec")
    assert done.returncode == 1
    assert b"another server" in done.stderr
    assert {path: path.read_bytes() for path in agent_folder(fleet).iterdir()} == before
