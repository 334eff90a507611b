import resource
import ssl
import sys
import time

import psutil
import pytest

from consortium.agent.identity import KEY_FILE
from consortium.agent.policy import POLICY_FILE
from tests.identities import (
    answers,
    certificate_of,
    customise,
    rejoin,
    start_server,
    wait_to_say,
)
from tests.processes import wait_until

# OpenSSL's own clock cannot be set from Python, so the server's certificates move instead.
SKEWED_SERVER = """
import pathlib, sys, time
if sys.argv[1:2] == ["server"]:
    import datetime
    from consortium.server.certificates import building

    real = time.time
    time.time = lambda: real() + int(pathlib.Path("skew").read_text())

    class Skewed(datetime.datetime):
        @classmethod
        def now(cls, zone):
            return datetime.datetime.fromtimestamp(time.time(), zone)

    building.datetime = Skewed
"""


def served_at(address):
    host, port = address.split(":")
    return ssl.get_server_certificate((host, int(port)))


def test_a_link_and_its_task_outlast_every_first_certificate(fleet):
    start_server(fleet, agent_lifetime="4s", server_lifetime="4s")
    agent = fleet.add_agent("web1", allow=["exec"])
    client, gate = fleet.client(), fleet.folder / "gate"
    waiting = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.02)"
    task = client.submit("web1", "exec", {"argv": [sys.executable, "-c", waiting]})
    first = certificate_of(agent)
    ports = {at: served_at(at) for at in (fleet.api_address, fleet.agent_address)}

    wait_until(lambda: time.time() > first.not_valid_after_utc.timestamp() + 1)
    gate.touch()
    assert client.wait(task.id).state == "succeeded"
    assert fleet.server.log().count("web1 is online") == 1
    assert client.get_agent("web1").certified_until > first.not_valid_after_utc
    assert certificate_of(agent).public_key() == first.public_key()
    assert all(served_at(at) != before for at, before in ports.items())
    if sys.platform == "linux":
        loaded = [each.path for each in psutil.Process(agent.pid).memory_maps()]
        assert not [path for path in loaded if "/cryptography/" in path]

    agent.kill()
    agent.start()
    assert fleet.cli("run", "web1", "ping").returncode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
def test_a_host_that_cannot_renew_is_dropped_told_why_and_rejoins(fleet):
    start_server(fleet, agent_lifetime="4s")
    agent = fleet.add_agent("web1", allow=["ls"], labels={"role": "web"})
    policy = (agent.folder / POLICY_FILE).read_bytes()
    # As on a full disk, the new identity file cannot be written whole.
    limits = resource.prlimit(agent.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(agent.pid, resource.RLIMIT_FSIZE, (600, limits[1]))
    wait_until(lambda: "did not take its new certificate: Cannot write" in fleet.server.log())
    kept = certificate_of(agent)
    assert answers(fleet, agent)

    wait_until(lambda: "Dropped the link of web1" in fleet.server.log())
    assert time.time() > kept.not_valid_after_utc.timestamp()
    assert not fleet.client().get_agent("web1").online
    assert certificate_of(agent) == kept
    assert not list(agent.folder.glob(f".{KEY_FILE}*"))

    agent.kill()
    way_back = b"consortium invite --replace web1"
    assert way_back in fleet.agent_cli("status", "--data", agent.folder).stdout
    agent.start(wait=False)
    assert way_back.decode() in wait_to_say(agent, "this host's certificate expired")

    token = rejoin(fleet, agent)
    agent.wait_ready()
    assert answers(fleet, agent)
    assert certificate_of(agent).public_key() != kept.public_key()
    assert (agent.folder / POLICY_FILE).read_bytes() == policy
    assert fleet.client().get_agent("web1").labels == {"role": "web"}
    assert b"Already enrolled" in fleet.agent_cli("enroll", token, "--data", agent.folder).stdout


def test_a_cut_key_file_is_named_and_a_revoked_agent_says_why(fleet):
    agent = fleet.add_agent("web1")
    agent.kill()
    path = agent.folder / KEY_FILE
    path.write_bytes(cut := path.read_bytes()[:400])
    refused = fleet.agent_cli("start", "--data", agent.folder)
    assert refused.returncode == 1
    assert b"identity.pem is damaged" in refused.stderr
    assert path.read_bytes() == cut

    rejoin(fleet, agent)
    agent.start()
    fleet.client().revoke_agent("web1")
    wait_to_say(agent, "revoked")


def test_ten_minutes_of_skew_work_and_three_days_are_named(fleet):
    def rotate_with_skew(seconds):
        (fleet.folder / "staged").write_text(str(seconds))
        (fleet.folder / "staged").replace(fleet.folder / "skew")
        client.rotate_ca()

    (fleet.folder / "skew").write_text("600")
    customise(fleet, SKEWED_SERVER)
    agent, client = fleet.add_agent("web1"), fleet.client()
    for seconds in (600, -600):
        rotate_with_skew(seconds)
        wait_until(lambda: not client.get_ca().on_old)
        client.retire_ca()
        end = certificate_of(agent).not_valid_after_utc.timestamp()
        assert end == pytest.approx(time.time() + 60 * 86400 + seconds, abs=60)
    agent.kill()
    assert answers(fleet, agent.start())

    kept = certificate_of(agent)
    rotate_with_skew(3 * 86400)
    wait_until(lambda: "not yet valid; this host's clock reads" in fleet.server.log())
    assert certificate_of(agent) == kept
    agent.kill()
    agent.start(wait=False)
    assert "--replace" not in wait_to_say(agent, "not yet valid, which means clock skew")
