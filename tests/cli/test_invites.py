import json


def test_an_invite_is_listed_and_revoked(fleet):
    fleet.start_server()
    made = json.loads(fleet.cli("invite", "--label", "role=web", "--json").stdout)
    row = fleet.cli("invites", "list").stdout.decode().splitlines()[-1].split()
    assert (row[:3], row[-1]) == ([made["id"], "admin", "1"], "role=web")
    assert fleet.cli("invites", "revoke", made["id"]).returncode == 0
    assert fleet.cli("invites", "list", "--json").stdout == b""
    assert b"revoked" in fleet.agent_cli("enroll", made["token"]).stderr
