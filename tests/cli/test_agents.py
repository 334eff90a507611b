import json

from tests.processes import wait_until


def test_an_agent_from_invite_to_revocation(fleet):
    fleet.start_server()
    empty = fleet.cli("agents", "list")
    assert (empty.returncode, empty.stdout) == (0, b"")
    [token] = fleet.cli("invite", "--label", "zone=01", "--ttl", "5m").stdout.decode().splitlines()
    assert fleet.agent_cli("enroll", token, "--name", "0777").returncode == 0
    assert fleet.cli("agents", "wait", "0777", "--timeout", "100ms").returncode == 1
    assert b"offline" in fleet.cli("agents", "list").stdout

    fleet.spawn("consortium-agent", "start")
    agent = json.loads(fleet.cli("agents", "wait", "0777", "--json").stdout)
    assert (agent["name"], agent["online"], agent["labels"]) == ("0777", True, {"zone": "01"})

    fleet.cli("agents", "label", "0777", "role=web", "--remove", "zone")
    shown = " ".join(fleet.cli("agents", "show", "0777").stdout.decode().split())
    assert "labels: role=web allows: ping, facts" in shown

    assert fleet.cli("agents", "revoke", "0777").returncode == 0
    assert fleet.cli("agents", "show", "0777").returncode == 2


def test_a_pause_by_the_owner_shows(fleet):
    agent, client = fleet.add_agent("web1"), fleet.client()
    fleet.agent_cli("pause", "--data", agent.folder)
    wait_until(lambda: client.get_agent("web1").paused)
    for words in (["list"], ["show", "web1"]):
        assert b"online, paused by its owner" in fleet.cli("agents", *words).stdout
    assert [each.would for each in client.dry_run("web1", "ping")] == ["deny"]
    fleet.agent_cli("resume", "--data", agent.folder)
    wait_until(lambda: not client.get_agent("web1").paused)
