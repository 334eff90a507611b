import json
import shutil
import sqlite3
from contextlib import closing

import pytest

from consortium.client import Client, Profile
from consortium.errors import ConflictError, UnreachableError
from consortium.server.store.database import DATABASE_FILE
from tests.identities import answers, certificate_of, rejoin, wait_to_say
from tests.processes import wait_until


def test_a_rotation_loses_nobody_but_those_it_is_forced_to(fleet):
    linked, away, lost = (fleet.add_agent(name) for name in ("linked", "away", "lost"))
    away.kill()
    lost.kill()
    client = fleet.client()
    early, late = (client.create_invite().token for _ in range(2))
    admin = Profile.load(fleet.profile)
    elsewhere = Profile(admin.url, shutil.copy(admin.ca, fleet.folder), admin.token)

    def enroll(token, name):
        return fleet.agent_cli("enroll", token, "--data", fleet.folder / name, "--name", name)

    def call_from_elsewhere():
        with Client(elsewhere) as other:
            return other.server_info()

    with pytest.raises(ConflictError, match="no old CA"):
        client.retire_ca()
    first = client.get_ca().current
    state = json.loads(fleet.cli("ca", "rotate", "--json").stdout)
    assert state["old"]["fingerprint"] == first.fingerprint != state["current"]["fingerprint"]
    with pytest.raises(ConflictError, match="under way"):
        client.rotate_ca()
    wait_until(lambda: client.get_ca().on_old == ["away", "lost"])
    assert certificate_of(linked).issuer.rfc4514_string() == f"CN={state['current']['name']}"
    assert fleet.server.log().count("linked is online") == 1
    assert call_from_elsewhere()

    client.create_invite()  # Its commit shows that what came before is on disk.
    fleet.server.kill()
    fleet.server.start()
    assert enroll(early, "early").returncode == 0
    assert b"away, lost" in fleet.cli("ca", "show").stdout
    with pytest.raises(ConflictError, match="depend on the old CA: away, lost"):
        client.retire_ca()
    away.start()
    wait_until(lambda: client.get_ca().on_old == ["lost"])

    retired = json.loads(fleet.cli("ca", "retire", "--force", "--json").stdout)
    assert (retired["old"], retired["on_old"], retired["stranded"]) == (None, [], ["lost"])
    assert b"retired its CA" in enroll(late, "late").stderr
    with pytest.raises(UnreachableError, match=r"different CA.*keys/ca\.pem"):
        call_from_elsewhere()
    (fleet.folder / "ca.pem").write_bytes(fleet.cli("ca", "show", "--pem").stdout)
    assert call_from_elsewhere()

    lost.start(wait=False)
    wait_to_say(lost, "consortium invite --replace lost")
    rejoin(fleet, lost)
    for agent in (linked, away, lost):
        agent.kill()
        agent.start(wait=False)
    for agent in (linked, away, lost):
        agent.wait_ready()
        assert answers(fleet, agent)
    assert client.get_ca().stranded == []

    with closing(sqlite3.connect(fleet.profile.with_name(DATABASE_FILE))) as database:
        logged = [json.loads(line) for (line,) in database.execute("SELECT line FROM audit")]
    acts = [(r["action"], r["old"], r.get("stranded")) for r in logged if r["action"][:3] == "ca."]
    old = first.fingerprint
    assert acts == [("ca.rotated", old, None), ("ca.retired", old, ["lost"])]
