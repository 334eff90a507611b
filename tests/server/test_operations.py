"""One server process, run as its operator would: from a file, watched, and reloaded."""

import json
import resource
import signal
import sqlite3
import ssl
from contextlib import closing

import httpx
import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.processes import Fleet, wait_until

CAPABILITY = """
from consortium.framework.agents import BaseAgentCapability, Success

class Version(BaseAgentCapability):
    name = "version"

    async def on_launch(self, message):
        message.command = "ping"
        return message

    async def on_execute(self):
        await self.recv_from_agent()
        return Success(message="{}")
"""
SETTINGS = 'listen = "127.0.0.1:1"\nlog_format = "json"\ncapabilities = ["ours"]\n'


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Fleet(tmp_path_factory.mktemp("operations")) as site:
        data = site.profile.parent
        (data / "ours").mkdir(parents=True)
        (data / "server.toml").write_bytes(SETTINGS.replace("\n", "\r\n").encode("utf-8-sig"))
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, limits[1]))
        try:
            site.start_server()  # Its --listen has to win over the file's.
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        site.add_agent("web1")
        profile = site.client().profile
        context = ssl.create_default_context(cafile=profile.ca)
        with httpx.Client(base_url=profile.url, verify=context, trust_env=False) as site.http:
            yield site


def test_the_log_is_json_and_the_descriptor_limit_is_raised(site):
    lines = [json.loads(line) for line in site.server.log().splitlines()]
    assert any(line.get("agent") == "web1" and line["level"] == "info" for line in lines)
    assert psutil.Process(site.server.pid).rlimit(psutil.RLIMIT_NOFILE)[0] > 512


@pytest.mark.parametrize("line", ['listen = "a:b"', 'log_format = "xml"', 'capabilities = [""]'])
def test_a_mistake_in_the_file_is_named(fleet, line):
    (fleet.folder / "server.toml").write_text(line)
    ports = ("--listen", "127.0.0.1:0", "--agent-listen", "127.0.0.1:0")
    done = fleet.cli("server", "--data", fleet.folder, *ports)
    assert done.returncode == 2
    assert f"server.toml, at {line.split()[0]}" in done.stderr.decode()


def test_metrics(site):
    def scrape():
        headers = {"Authorization": f"Bearer {site.client().profile.token}"}
        text = site.http.get("/api/v1/metrics", headers=headers).text
        assert "web1" not in text
        samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
        return {(s.name, *s.labels.values()): s.value for s in samples}

    assert site.http.get("/api/v1/metrics").status_code == 401
    before, succeeded = scrape(), ("consortium_tasks_ended_total", "succeeded")
    site.client().run("web1", "ping")
    after = scrape()
    assert after.keys() == before.keys()
    assert after[succeeded] == before[succeeded] + 1
    assert after["consortium_agents", "online"] == 1


def test_readiness_follows_the_store_and_health_does_not(site):
    assert site.http.get("/readyz").text == "ok\n"
    with closing(sqlite3.connect(site.profile.with_name("consortium.db"))) as database:
        database.execute("BEGIN IMMEDIATE")
        wait_until(lambda: site.http.get("/readyz").status_code == 503)
        assert site.http.get("/healthz").text == "ok\n"
    wait_until(lambda: site.http.get("/readyz").status_code == 200)


def test_reloading(site):
    client, path = site.client(), site.profile.parent / "ours" / "version.py"
    path.write_text(CAPABILITY.format("one"))
    site.server.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "version" in [each.name for each in client.list_capabilities()])
    site.agents["web1"].stop()
    waiting = client.submit("web1", "version", queue_for=60)
    path.write_text(CAPABILITY.format("two"))
    assert client.reload_capabilities() == []
    site.agents["web1"].start()
    assert client.wait(waiting.id).message == "one"

    path.write_text("class Broken(")
    for _ in range(2):
        done = site.cli("capabilities", "reload")
        assert done.returncode == 1
        assert b"version.py:1: SyntaxError" in done.stderr and b"last good" in done.stderr
        assert client.run("web1", "version").message == "two"
    path.unlink()
    assert client.reload_capabilities() == []
    assert "version" not in [each.name for each in client.list_capabilities()]
    assert len(client.read_audit(action="capabilities.reloaded")) == 5


def test_schedules_from_the_command_line(site):
    for name in ("b", "a"):
        when = ("--cron", "0 3 29 2 *", "--time-zone", "Asia/Tokyo", "--batch", "10%")
        assert site.cli("schedules", "add", name, "web*", "ping", *when).returncode == 0
    assert b"paused" in site.cli("schedules", "pause", "a").stdout
    assert b"paused" not in site.cli("schedules", "resume", "a").stdout
    first = site.cli("schedules", "list", "--limit", "1", "--json")
    assert json.loads(first.stdout)["next_at"].endswith("-02-28T18:00:00Z")
    assert b"Stopped at 1. For more: --after a" in first.stderr
    assert site.cli("schedules", "remove", "a").returncode == 0
    rest = site.cli("schedules", "list", "--limit", "1", "--json")
    assert (json.loads(rest.stdout)["name"], rest.stderr) == ("b", b"")
