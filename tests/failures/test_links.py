"""An agent that reaches the server through an HTTP proxy, which then misbehaves."""

import asyncio
import os
import socket

import pytest

from consortium.agent.identity import RECORD_FILE
from consortium.agent.registry import HandlerRegistry
from consortium.agent.service import AgentService
from consortium.protocol.limits import KIB, MIB
from tests.failures.scenes import (
    agent_behind_proxy,
    content_of,
    noise,
    spooled,
    start_held,
    wait_offline,
)
from tests.processes import PATIENCE, async_wait_until, wait_until
from tests.proxy import Proxy

HEARTBEAT = 0.5
CONTENT = noise(48)


@pytest.fixture(scope="module")
def fleet(module_fleet):
    module_fleet.start_server(limits={"heartbeat": HEARTBEAT, "stop_confirmation": 0.5})
    return module_fleet


@pytest.fixture(scope="module")
def proxy(fleet):
    with agent_behind_proxy(fleet, "far", ["--heartbeat", HEARTBEAT]) as (_, proxy):
        yield proxy


@pytest.fixture(autouse=True)
def _linked(fleet, proxy):
    proxy.refusing, proxy.bytes_a_second = False, None
    assert fleet.client().run("far", "ping", queue_for=PATIENCE).state == "succeeded"


def start_transfer(fleet, direction, content):
    """Returns the task, and a function that gives what arrived."""
    client, path = fleet.client(), fleet.folder / f"{direction}-{len(content)}"
    if direction == "download":
        path.write_bytes(content)
        task = client.submit("far", "download", {"source": str(path)})
        return task, lambda ended: content_of(client, ended.data["artifact"])
    arguments = {"artifact": client.put_artifact("file", content).id, "destination": str(path)}
    return client.submit("far", "upload", arguments), lambda _: path.read_bytes()


def test_enrolment_and_the_link_go_through_the_proxy(fleet, proxy):
    assert len(proxy.requests) >= 3
    assert set(proxy.requests) == {f"CONNECT {fleet.agent_address} HTTP/1.1"}


def test_both_ends_notice_a_proxy_that_stops_forwarding(fleet, proxy):
    held, task = start_held(fleet, "far", "stalled")
    agent = fleet.agents["far"]
    losses = agent.log().count("lost the link")
    proxy.refusing = True
    proxy.stall()
    held.finish()
    wait_offline(fleet, "far")
    wait_until(lambda: agent.log().count("lost the link") > losses)
    proxy.refusing = False
    task = fleet.client().wait(task.id, PATIENCE)
    assert (task.state, task.data["stdout"], held.starts) == ("succeeded", "before\nafter\n", 1)


@pytest.mark.parametrize("direction", ["download", "upload"])
def test_a_transfer_cut_at_three_quarters_resumes_there(fleet, proxy, direction):
    before = proxy.forwarded
    proxy.stall_at = before + len(CONTENT) * 3 // 4
    task, arrived = start_transfer(fleet, direction, CONTENT)
    wait_until(lambda: proxy.stall_at is None)
    proxy.cut()
    task = fleet.client().wait(task.id, PATIENCE)
    assert task.state == "succeeded"
    assert arrived(task) == CONTENT
    assert proxy.forwarded - before < len(CONTENT) + 8 * MIB


def test_a_source_replaced_during_a_cut_is_not_spliced(fleet, proxy):
    proxy.stall_at = proxy.forwarded + 4 * MIB
    task, arrived = start_transfer(fleet, "download", CONTENT)
    wait_until(lambda: proxy.stall_at is None)
    (fleet.folder / "newer").write_bytes(os.urandom(MIB) * 48)
    (fleet.folder / "newer").replace(task.arguments["source"])
    proxy.cut()
    assert arrived(fleet.client().wait(task.id, PATIENCE)) == CONTENT


@pytest.mark.parametrize("direction", ["download", "upload"])
def test_a_chunk_that_takes_several_heartbeats_still_arrives(fleet, proxy, direction):
    proxy.bytes_a_second = 500 * KIB
    task, arrived = start_transfer(fleet, direction, noise(1))
    assert arrived(fleet.client().wait(task.id, PATIENCE)) == noise(1)


def test_an_unconfirmed_cancel_is_interrupted_and_reaches_the_host_later(fleet, proxy):
    client = fleet.client()
    held, task = start_held(fleet, "far", "cancelled")
    proxy.go_down()
    assert client.cancel(task.id).state == "running"
    task = client.wait(task.id, PATIENCE)
    assert task.state == "interrupted"
    assert "did not confirm" in task.message
    proxy.refusing = False
    late = "Late output: the handler ended (cancelled). Cancelled."
    wait_until(lambda: late in [event.message for event in client.get_task(task.id).events])
    assert client.get_task(task.id).state == "interrupted"
    assert not held.finished.exists()
    wait_until(lambda: not spooled(fleet.agents["far"]))


def test_the_agent_enforces_a_timeout_with_no_link(fleet, proxy):
    _, task = start_held(fleet, "far", "timed", timeout=1)
    proxy.go_down()
    log = fleet.agents["far"].folder / "activity.jsonl"
    wait_until(lambda: any(task.id in x and "timed_out" in x for x in log.read_text().splitlines()))


async def test_the_name_is_resolved_anew_at_each_try(fleet, monkeypatch):
    agent = fleet.add_agent("named")
    agent.stop()
    record = agent.folder / RECORD_FILE
    record.write_text(record.read_text().replace(fleet.agent_address, "server.test:7441"))
    service = AgentService(agent.folder, HandlerRegistry())
    with Proxy(fleet.agent_address) as old, Proxy(fleet.agent_address) as new:
        names, resolve = {"server.test": old}, socket.getaddrinfo

        def look_up(host, port, *rest, **named):
            address = names[host].address.split(":") if host in names else (host, port)
            return resolve(*address, *rest, **named)

        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        running = asyncio.create_task(service.run())
        await async_wait_until(lambda: old.connections and service.runtime.socket)
        names["server.test"] = new
        old.cut()
        await async_wait_until(lambda: new.connections and service.runtime.socket)
        service.stop()
        await running
